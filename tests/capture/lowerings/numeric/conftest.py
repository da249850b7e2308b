from support.seeding import seeded  # noqa: F401
