from tests.strict import strict_promotion  # noqa: F401
