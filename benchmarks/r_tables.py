"""Real tables from R's packages, as `package.table:target`. Debian has each as r-cran-<package>."""

import bz2
import lzma
import os
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

R_HOME = Path(os.environ.get("R_HOME", "/usr/lib/R"))
CLASSIFICATION = """
    MASS.Pima.te:type MASS.biopsy:class MASS.birthwt:race MASS.crabs:sp MASS.fgl:type
    MASS.survey:Sex MASS.Aids2:status AER.CreditCard:card AER.HMDA:deny
    AER.SwissLabor:participation AER.HealthInsurance:insurance AER.BankWages:job
    AER.PSID1976:city AER.NMES1988:insurance AER.CollegeDistance:urban AER.ResumeNames:call
    AER.GSOEP9402:school AER.SmokeBan:smoker AER.HousePrices:aircon AER.RecreationDemand:ski
    AER.Journals:society HSAUR3.skulls:epoch HSAUR3.CHFLS:R_happy TH.data.GlaucomaM:Class
    TH.data.wpbc:status TH.data.GBSG2:horTh carData.Arrests:released carData.BEPS:vote
    carData.Chile:vote carData.Mroz:lfp carData.Wells:switch carData.Salaries:rank
    carData.TitanicSurvival:survived carData.Womenlf:partic carData.Ornstein:nation
    caret.GermanCredit:Class caret.dhfr:Y caret.scat:Species caret.Sacramento:type
    dslabs.olive:area gclus.wine:Class ipred.dystrophy:Class kernlab.musk:Class
    kernlab.promotergene:Class kernlab.spam:type kernlab.ticdata:CARAVAN locfit.ais:sex
    mclust.thyroid:Diagnosis mclust.wdbc:Diagnosis mclust.diabetes:class mclust.banknote:Status
    mlbench.DNA:Class mlbench.HouseVotes84:Class mlbench.Ionosphere:Class
    mlbench.Satellite:classes mlbench.Shuttle:Class mlbench.Sonar:Class mlbench.Soybean:Class
    mlbench.Vehicle:Class mlbench.Vowel:Class mlbench.Zoo:type mlbench.LetterRecognition:lettr
    modeldata.ad_data:Class modeldata.attrition:Attrition modeldata.credit_data:Status
    modeldata.hpc_data:class modeldata.lending_club:Class modeldata.mlc_churn:churn
    modeldata.penguins:species modeldata.stackoverflow:Remote modeldata.wa_churn:churn
    rrcov.OsloTransect:X.FLITHO
"""
REGRESSION = """
    MASS.Boston:medv MASS.cpus:perf MASS.birthwt:bwt MASS.nlschools:lang MASS.gilgais:pH80
    MASS.survey:Height AER.CASchools:math AER.CPS1985:wage AER.Guns:violent
    AER.HousePrices:price AER.Journals:subs AER.NMES1988:visits AER.PSID1982:wage
    AER.TeachingRatings:eval AER.CreditCard:income AER.Fatalities:fatal AER.MASchools:score4
    AER.PhDPublications:articles AER.Affairs:affairs AER.Electricity1970:cost
    AER.CollegeDistance:score AER.USSeatBelts:fatalities HSAUR3.Forbes2000:profits
    TH.data.wpbc:time TH.data.GlaucomaM:ag carData.Prestige:prestige carData.Salaries:salary
    carData.SLID:wages carData.Ornstein:interlocks caret.cars:Price caret.Sacramento:price
    caret.bbbDescr:tpsa caret.dhfr:moeGao_Abra_L earth.ozone1:O3 gclus.body:Weight
    locfit.ais:BFat mlbench.Servo:Class modeldata.Chicago:ridership modeldata.ames:Sale_Price
    modeldata.biomass:HHV modeldata.concrete:compressive_strength modeldata.meats:fat
    modeldata.attrition:MonthlyIncome modeldata.penguins:body_mass_g
    modeldata.stackoverflow:Salary psychTools.epi.bfi:bdi psychTools.spi:age
    randomForest.imports85:price robustbase.possumDiv:Diversity rpart.car90:Price
"""
_MOST_LEVELS, _LEAST_IN_CLASS, _MOST_ROWS = 40, 10, 6000


def _unpacked(record):
    """A record of R's lazy-load database has a length, perhaps a method's letter, and its data."""
    if record[4:5] == b"Z":
        filters = [{"id": lzma.FILTER_LZMA2, "preset": 9 | lzma.PRESET_EXTREME}]
        return lzma.decompress(record[5:], lzma.FORMAT_RAW, filters=filters)
    if record[4:5] == b"2":
        return bz2.decompress(record[5:])
    return zlib.decompress(record[5:] if record[4:5] == b"1" else record[4:])


def _frame(package, name):
    rdata = pytest.importorskip("rdata")
    if not (folder := next(R_HOME.glob(f"*library/{package}/data"), None)):
        pytest.skip(f"needs Debian's r-cran-{package.lower()}")
    if (index := folder / "Rdata.rdx").exists():
        start, length = rdata.read_rds(index)["variables"][name]
        record = (folder / "Rdata.rdb").read_bytes()[start : start + length]
        parsed = rdata.parser.parse_data(_unpacked(record), extension=".rds")
        return rdata.conversion.convert(parsed)
    files = sorted(folder.glob("*.[rR][dD]a*"), key=lambda file: not name.startswith(file.stem))
    return next(found[name] for found in map(rdata.read_rda, files) if name in found)


def _common(X, y):
    kept = np.bincount(y)[y] >= _LEAST_IN_CLASS
    return X[kept], np.unique(y[kept], return_inverse=True)[1]


def load(entry, classes):
    """Raw numbers, with medians for missing ones, and one-hot categories."""
    table, target = entry.split(":")
    package = "TH.data" if table.startswith("TH.data") else table.split(".")[0]
    frame = _frame(package, table[len(package) + 1 :]).rename(columns=str)
    frame = frame[frame[target].notna()]
    y, parts = frame.pop(target), []
    for _, column in frame.items():
        if pd.api.types.is_numeric_dtype(column):
            numbers = column.astype(float)
            parts.append(numbers.fillna(numbers.median()).fillna(0).to_numpy()[:, None])
        elif column.nunique() <= _MOST_LEVELS:
            parts.append(pd.get_dummies(column).to_numpy(float))
    X = np.hstack(parts)
    X, y = _common(X, pd.factorize(y)[0]) if classes else (X, y.to_numpy(float))
    if len(y) > _MOST_ROWS:
        rows = np.random.default_rng(0).choice(len(y), _MOST_ROWS, False)
        X, y = X[rows], y[rows]
    return _common(X, y) if classes else (X, y)
