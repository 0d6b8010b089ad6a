"""Prices motor insurance, on Belgian policies.   python examples/insurance.py motor_claims.parquet"""

import sys

import manyhot as mh
import numpy as np

# The set has no amounts, so every claim is taken to cost so many euros.
CLAIM_COST = 1_600


def main(path: str) -> tuple[float, list[float]]:
    policies = mh.read(path)
    is_tested = np.arange(len(policies)) % 5 == 4
    train, test = policies.filter(~is_tested), policies.filter(is_tested)

    # `expo` is the part of the year insured. `bm` is the bonus-malus level, which rises with past claims:
    # a worse record must never cost less.
    model = mh.BoostedEffectsRegressor(loss="poisson", monotone={"bm": 1})
    model.fit(train, "nclaims", exposure="expo")

    deviance = mh.evaluate(model, test)["poisson_deviance"]
    expected = model.predict(test, exposure="expo").sum()
    print(f"Deviance {deviance:.4f}; {expected:.0f} claims expected, and {np.sum(test['nclaims'])} made")
    print("What matters most:", ", ".join(model.blocks_["block"].to_pylist()[:5]))

    # With no exposure a prediction is the claims of a whole year. Here is one driver at every level.
    driver = test[:1].to_pylist()[0]
    premiums = CLAIM_COST * model.predict_candidates(driver, {"bm": range(23)})
    for level in range(0, len(premiums), 2):
        print(f"Level {level:2}: {premiums[level]:4.0f} euros a year")
    return deviance, premiums.tolist()


if __name__ == "__main__":
    main(sys.argv[1])
