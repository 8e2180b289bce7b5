import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlglot
from sklearn.neighbors import KNeighborsClassifier
from sql_cases import CASES, as_arrow, assert_same, case, hillstrom_case, python_columns, retyped_cases
from tables import ab_table
from wallet_tables import DIRECT, latent_table, views_of

import winnable as wn
from winnable.export.dialects import DIALECTS
from winnable.export.query import Query
from winnable.export.reading import read_number

pytestmark = pytest.mark.filterwarnings("ignore::winnable.WinnableWarning")
WHOLE_TREE = {"honest": False, "prune": None, "assignment": "random"}


def check(engine, model, table, expected=None, **options):
    engine.load("customers", table)
    found = engine.run(wn.to_sql(model, "customers", engine.dialect, **options))
    assert_same(found, table, python_columns(model, table) if expected is None else expected)


@pytest.mark.parametrize("name", CASES)
def test_sql_equals_python(engine, name):
    check(engine, *case(name))


@pytest.mark.parametrize("name", ["forest", "svm"])
def test_columns_of_other_types_read_as_in_python(engine, name):
    for retyped in retyped_cases(name):
        check(engine, *retyped)


@pytest.mark.parametrize("kind", [int, float, str])
def test_codes_that_lost_their_zeros_score_the_same(engine, kind):
    table = ab_table().replace({"segment": {"A": "007", "B": "012"}})
    model = wn.UpliftTree(**WHOLE_TREE).fit(table, "y", treatment="arm")
    bare = pa.table({"row": range(2), "segment": [kind(7), kind(12)]})
    assert model.predict(bare) == pytest.approx([0.2, -0.4])
    check(engine, model, bare)


@pytest.mark.parametrize("name", ["wallet", "purchases"])
def test_a_wallet_does_without_views_that_the_table_lacks(engine, name):
    model, table, _ = case(name)
    check(engine, model, table.drop_columns(["s2", "y2"]), absent=["s2"])
    check(engine, model, table.drop_columns(["s1", "y1", "s2", "y2"]), absent=["s1", "s2"])
    with pytest.raises(wn.InputError, match="can do without only 's1', 's2'"):
        wn.to_sql(model, "customers", absent=["x1"])


def test_a_tables_name_is_never_sql(engine):
    model, table, expected = case("root")
    engine.connection.execute('CREATE SCHEMA "My crm"')
    engine.load('"My crm"."a.b""; DROP TABLE x; --"', table)
    engine.load('"My crm"."order by"', table)
    for name in (["My crm", 'a.b"; DROP TABLE x; --'], 'My crm."a.b""; DROP TABLE x; --"', "My crm.order by"):
        assert_same(engine.run(wn.to_sql(model, name, engine.dialect)), table, expected)


def test_the_query_can_be_a_subquery(engine):
    model, table, expected = case("tree")
    engine.load("customers", table)
    found = engine.run(f"SELECT avg(uplift) FROM ({wn.to_sql(model, 'customers', engine.dialect)}) AS scored")
    assert found.iloc[0, 0] == pytest.approx(expected["uplift"].mean())


def test_over_a_thousand_trees_and_a_very_deep_one(engine):
    table = ab_table()
    check(
        engine,
        wn.UpliftForest(1200, max_depth=1, random_state=0).fit(table, "y", treatment="arm"),
        as_arrow(table[:20]),
    )
    table = pd.DataFrame({"shop": np.repeat(range(250), 4).astype(str), "arm": [0, 1] * 500})
    model = wn.UpliftTree(multiway=True, min_samples_leaf=2, **WHOLE_TREE)
    model.fit(table, table.arm * (table.shop.astype(int) + np.random.default_rng(0).random(1000)), treatment="arm")
    assert len(model.nodes()) == 251
    check(engine, model, as_arrow(table))


def test_postgres_has_columns_for_1600_features_and_no_more():
    def write(n_features):
        query = Query(DIALECTS["postgres"], "customers")
        return query.finish({"sum": query.dialect.add([read_number(query, f"f{at}") for at in range(n_features)])})

    assert '"f1599"' in write(1600)
    with pytest.raises(wn.InputError, match="1,664"):
        write(1700)


def test_the_default_hillstrom_model_fits_the_engine(engine, shared):
    check(engine, *hillstrom_case(shared))


def test_the_default_hillstrom_model_is_within_bigquerys_limit(shared):
    assert len(wn.to_sql(hillstrom_case(shared)[0], "customers", "bigquery")) < 1_000_000


@pytest.mark.parametrize("dialect", ["spark", "bigquery", "snowflake"])
def test_the_query_parses_for_engines_that_only_checks_runs(dialect):
    query = wn.to_sql(case("svm")[0], "crm.customers", dialect)
    assert sqlglot.parse_one(query, dialect).named_selects[-1].startswith("uplift_it's ")
    assert dialect != "spark" or "${" not in query


def test_names_follow_bigquerys_and_snowflakes_rules():
    table = ab_table().assign(arm=np.resize(["none", "$5 off", "é-mail"], 400))
    model = wn.UpliftTree(control="none", **WHOLE_TREE).fit(table, "y", treatment="arm")
    for dialect, name, expected in [
        ("bigquery", "my-project.crm.t", ["`my-project`.`crm`.`t`", "`uplift__5 off`", "`uplift_é-mail`"]),
        ("snowflake", "crm.customers", ['"CRM"."CUSTOMERS"', '."SEGMENT"', '"uplift_$5 off"']),
        ("snowflake", 'crm."customers"', ['"CRM"."customers"', '."segment"']),
    ]:
        query = wn.to_sql(model, name, dialect)
        assert [text for text in expected if text not in query] == []
    model.fit(table.rename(columns={"segment": "spend ($)"}), "y", treatment="arm")
    with pytest.warns(wn.WinnableWarning, match=r"BigQuery allows no '\('"):
        wn.to_sql(model, "customers", "bigquery")


def test_a_query_of_over_a_megabyte_is_refused_for_bigquery_and_warned_of_for_snowflake():
    def write(dialect, n_terms):
        return Query(DIALECTS[dialect], "customers").finish({"total": " + ".join(["1e0"] * n_terms)})

    assert len(write("bigquery", 170_000)) > 1_000_000
    with pytest.raises(wn.InputError, match="BigQuery takes at most 1,024,000"):
        write("bigquery", 171_000)
    with pytest.warns(wn.WinnableWarning, match="cannot retry"):
        write("snowflake", 171_000)


def test_no_list_is_longer_than_snowflake_allows():
    lists = DIALECTS["snowflake"].is_among("x", ["a"] * 20_000).split(" OR ")
    assert [text.count("'a'") for text in lists] == [16_384, 3_616]


def test_other_models_say_why_not():
    table, binary = ab_table(), ["binary"]
    refused = {
        "not kept as trees and linear terms": wn.TwoModel(KNeighborsClassifier()).fit(table, "y", treatment="arm"),
        "linear SVM": wn.UpliftSVM(kernel="rbf").fit(table, "y", treatment="arm"),
        "binary target or view": wn.LatentTargetModel(DIRECT, views_of(binary)).fit(latent_table(300, binary)),
        "no closed form": wn.AttainableSpend(),
    }
    for reason, model in refused.items():
        with pytest.raises(wn.InputError, match=reason):
            wn.to_sql(model, "customers")


@pytest.mark.parametrize(
    ("dialect", "table", "renamed", "reason"),
    [
        ("oracle", "customers", {}, "'duckdb', 'postgres', 'spark'"),
        ("duckdb", "crm.", {}, "table's name"),
        ("duckdb", pd.DataFrame(), {}, "table's name"),
        ("duckdb", "customers", {"segment": "Uplift"}, "cannot tell apart"),
        ("spark", "customers", {"segment": "${x}"}, "as a variable"),
        ("postgres", "customers", {"segment": "a\0"}, "NUL"),
    ],
)
def test_what_cannot_be_written_is_refused(dialect, table, renamed, reason):
    model = wn.UpliftTree(**WHOLE_TREE).fit(ab_table().rename(columns=renamed), "y", treatment="arm")
    with pytest.raises(wn.InputError, match=reason):
        wn.to_sql(model, table, dialect)


@pytest.mark.parametrize(
    ("dialect", "length", "limit"), [("postgres", 29, "63 bytes"), ("bigquery", 294, "300"), ("snowflake", 249, "255")]
)
def test_a_name_that_is_too_long_is_refused(dialect, length, limit):
    table = ab_table().assign(arm=np.resize(["none", "a", "é" * length], 400))
    with pytest.raises(wn.InputError, match=limit):
        wn.to_sql(wn.UpliftTree(control="none").fit(table, "y", treatment="arm"), "customers", dialect)


def test_postgres_plans_the_trees_as_values_with_a_subplan_which_it_never_compiles(postgres):
    model, table, _ = case("forest")
    postgres.load("customers", table)
    plan = postgres.run(f"EXPLAIN {wn.to_sql(model, 'customers', 'postgres')}").iloc[:, 0].tolist()
    after_scans = [plan[line + 1].split()[0] for line, text in enumerate(plan) if "Values Scan" in text]
    assert after_scans == ["SubPlan", "SubPlan"]
