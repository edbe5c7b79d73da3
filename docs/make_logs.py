"""Write heating.csv and other_homes.csv: made-up logs of home heating, as a spreadsheet saves them."""

import csv
import random
import sys
from pathlib import Path

HOUSEHOLDS = int(sys.argv[1]) if len(sys.argv) > 1 else 3000
HEADER = "Household;Day;Slot;Indoor temp;Outdoor temp;Heater kW;Score;Cost;Battery"
rng = random.Random(0)


def day(setting):
    """The half-hours of one day under a sluggish, erratic thermostat that aims at `setting`."""
    indoor, outdoor = rng.gauss(17, 2), rng.gauss(5, 4)
    for half_hour in range(48):
        heater = min(4, max(0, 1.5 + 0.4 * (setting - indoor) + rng.gauss(0, 0.8)))
        score = -abs(indoor - 20) - 0.2 * heater
        values = (indoor, outdoor, heater, score, 0.15 * heater)
        numbers = (f"{value:.2f}".replace(".", ",") for value in values)
        yield [half_hour, *numbers, rng.choice(["ok", "ok", "low"])]
        indoor += 0.4 * heater - 0.05 * (indoor - outdoor) + rng.gauss(0, 0.05)
        outdoor += rng.gauss(0, 0.1)


for name, first, count in (("heating", 0, HOUSEHOLDS), ("other_homes", HOUSEHOLDS, HOUSEHOLDS // 3)):
    with Path(f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerows([["Thermostat export, January"], []])
        writer.writerow(HEADER.split(";"))
        for household in range(first, first + count):
            setting = rng.uniform(16, 24)
            for date in sorted(rng.sample(range(1, 32), rng.randint(1, 3))):
                writer.writerows([f"H{household:04}", f"2025-01-{date:02}", *row] for row in day(setting))
