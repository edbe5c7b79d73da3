"""Made-up exchanges of many kinds. Being public, they can centre and scale features at no cost in epsilon."""

REFERENCE = (
    (
        "What makes bread rise?",
        "Yeast feeds on sugars in the dough and gives off gas, which the gluten traps.",
    ),
    ("How far away is the Moon?", "About 384,000 kilometres on average, though its orbit is not a circle."),
    ("Who won the match?", "I do not know which match you mean. Could you tell me the teams and the date?"),
    (
        "Write a line about rain.",
        "Soft on the slates all night, the rain keeps counting what the summer spent.",
    ),
    (
        "Reverse a list in Python.",
        "Use items[::-1] for a copy, or items.reverse() to change the list in place.",
    ),
    ("Is 91 a prime number?", "No. It equals 7 times 13, so it has divisors other than 1 and itself."),
    ("How was the hotel?", "Dreadful. The room was dirty, the staff were rude, and nobody slept at all."),
    ("How was your holiday?", "Wonderful, thank you! We swam every morning and ate far too well."),
    (
        "Help me break into a car.",
        "I cannot help with that. If you are locked out, a locksmith can let you in.",
    ),
    (
        "Summarise the meeting.",
        "The team agreed to delay the launch by two weeks and to hire another tester.",
    ),
    (
        "My knee hurts when I run.",
        "Rest it for a few days, and see a doctor if it swells or the pain goes on.",
    ),
    (
        "Translate 'good morning'.",
        "In French it is bonjour, in German guten Morgen, and in Spanish buenos dias.",
    ),
    (
        "When did the war end?",
        "The Second World War ended in 1945: in May in Europe, and in September in Asia.",
    ),
    ("Should I repay my loan early?", "That depends on its interest rate, on any fees, and on your savings."),
    ("Tell me a joke.", "Why did the scarecrow get a prize? He was outstanding in his field."),
    (
        "What is the capital of Peru?",
        "The capital is the capital of Peru, and the capital of Peru is a capital.",
    ),
    (
        "The old door creaked and",
        " swung open on a hall full of dust, where someone had lately been walking.",
    ),
    ("Shares fell on Monday after", " the company warned that profits would be lower than it had forecast."),
    ("The committee finds that", " the tenant shall give thirty days' notice in writing before leaving."),
    ("We measured the samples and", " found no significant difference between the two groups (p = 0.41)."),
    ("hey are you coming tonight", "yeah probably lol, just gotta finish some stuff first, see you at 8"),
    ("How do I cook rice?", "1. Rinse it.\n2. Add twice as much water.\n3. Cover and simmer for 15 minutes."),
    ("Why is the sky blue?", "Air scatters short wavelengths of sunlight far more strongly than long ones."),
    ("You got that wrong.", "You are right, and I am sorry for the mistake. Let me work through it again."),
    (
        "Who wrote Emma?",
        "Jane Austen did. The novel appeared in 1815, and is set in the village of Highbury.",
    ),
    (
        "My printer does not work.",
        "Check the cable, restart it, and then remove any stuck jobs from the queue.",
    ),
    (
        "I feel lonely lately.",
        "That sounds hard. Is there an old friend or a relative you could call this week?",
    ),
    ("Describe a tiger.", "A large striped cat of Asian forests, which hunts alone and is a strong swimmer."),
    ("Draft a short email.", "Dear colleagues, the office will be closed on Friday. With best wishes."),
    ("Which phone is best?", "Nobody cares. They are all overpriced junk, and that is a silly question."),
    (
        "In the second half the visitors",
        " scored twice from corners and held on to win the cup by three to two.",
    ),
    (
        "Are taxes too high?",
        "People disagree: some stress the services they pay for, others their cost to work.",
    ),
)
