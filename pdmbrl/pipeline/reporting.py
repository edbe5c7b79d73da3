ReportResult = report = None
