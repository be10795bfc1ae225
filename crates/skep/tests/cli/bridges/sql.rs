//! `sql`. What both databases do alike is one test, run on each.

use serde_json::json;

use super::call;
use crate::kit::{Project, assert_has, eventually};

const HOSTILE: &str = "x'); drop table cells; -- :name \\ 电池";

fn bridge(more: &str, queries: &[(&str, &str)]) -> String {
    let queries = serde_json::Value::from_iter(queries.iter().copied());
    format!("sql: {{ url: '${{{{ secrets.DB }}}}', {more} queries: {queries} }}")
}

fn sqlite() -> Project {
    let project = Project::empty().with("DB", "sqlite:lab.db");
    project.write("lab.db", "");
    project
}

fn postgres(query: &str) -> Project {
    let variable = |name| std::env::var(name).expect(".ci/postgres sets this");
    let project = Project::empty().with("DB", &(variable("SKEP_TEST_POSTGRES_URL") + query));
    project.with("SSL_CERT_FILE", &variable("SKEP_TEST_POSTGRES_CA"))
}

fn queries_take_values_as_data_and_write_only_if_allowed(project: &Project) {
    let queries = [
        ("make", "create table cells (id integer primary key, name text, volts double precision);"),
        ("add", "insert into cells values (:id, :name, :volts) returning id"),
        (
            "find",
            "select *, ':id' as plain from cells where name = :name or id = :id order by id desc -- :no",
        ),
        ("twice", "select id, id from cells"),
        ("both", "select 1; delete from cells"),
        (
            "many",
            "with recursive n(i) as (select 1 union all select i + 1 from n where i < 100000) select cast(:pad as text) as pad from n",
        ),
    ];
    let add = |id, name: &str| {
        ("add", json!({ "id": id, "name": name, "volts": (id == 1).then_some(3.7) }))
    };
    let written = call(
        project,
        &bridge("writes: true,", &queries),
        &[("make", json!({})), add(1, HOSTILE), add(2, "b"), add(2, "c")],
    );
    assert_eq!(json!(written[..3]), json!([[], [{ "id": 1 }], [{ "id": 2 }]]));
    assert_has(written[3].to_string().to_lowercase(), &["`b.add`", "unique"]);

    let read = call(
        project,
        &bridge("", &queries),
        &[
            add(3, "c"),
            ("twice", json!({})),
            ("both", json!({})),
            ("find", json!({ "id": 1 })),
            ("many", json!({ "pad": "x".repeat(1000) })),
            ("find", json!({ "name": HOSTILE, "id": 2 })),
        ],
    );
    let whys = [
        "read-only without `writes: true`",
        "two columns are named `id`",
        "ultiple",
        "\\\"name\\\" is a required",
        "16 MiB",
    ];
    read.iter().zip(whys).for_each(|(result, why)| assert_has(result, &[why]));
    assert_eq!(
        read[5],
        json!([
            { "id": 2, "name": "b", "volts": null, "plain": ":id" },
            { "id": 1, "name": HOSTILE, "volts": 3.7, "plain": ":id" },
        ])
    );
}

fn time_out(project: &Project, query: &str) {
    let bridge = bridge("", &[("slow", query)]);
    project.write(
        "swarm.yaml",
        &format!("steps: {{ s: {{ agent: b.slow, timeout: 1s }} }}\nagents:\n  b:\n    {bridge}"),
    );
    assert_has(&project.run(&[], 1)["error"], &["1s"]);
}

#[test]
fn on_sqlite() {
    let project = sqlite();
    queries_take_values_as_data_and_write_only_if_allowed(&project);
    let queries = [
        ("list", "select value, x'00ff' as bytes from json_each(:ids)"),
        ("copy", "vacuum into 'copy.db'"),
    ];
    let results = call(
        &project,
        &bridge("", &queries),
        &[("list", json!({ "ids": [4] })), ("copy", json!({}))],
    );
    assert_eq!(results[0], json!([{ "value": 4, "bytes": "\\x00ff" }]));
    assert!(results[1].is_string() && !project.path("copy.db").exists());
    time_out(
        &project,
        "with recursive n(i) as (select 1 union all select i from n) select count(*) from n",
    );
}

#[test]
fn a_file_that_is_missing_or_no_database_is_left_as_it_is() {
    let project = Project::empty().with("DB", "sqlite:lab.db");
    let ask = || {
        call(
            &project,
            &bridge("writes: true,", &[("q", "select * from cells")]),
            &[("q", json!({}))],
        )
        .remove(0)
    };
    assert_has(ask(), &["cannot open", "lab.db", "No such file"]);
    assert!(!project.path("lab.db").exists());
    project.write("lab.db", &"id,name\n".repeat(100));
    assert_has(ask(), &["not a database"]);
}

#[test]
#[ignore = "needs .ci/postgres"]
fn postgres_as_sqlite() {
    queries_take_values_as_data_and_write_only_if_allowed(&postgres("?sslmode=disable"));
}

#[test]
#[ignore = "needs .ci/postgres"]
fn postgres_converts_its_own_types_over_tls() {
    let query = "select :day::date + 1 as day, :price::numeric * 2 as price, :doc::jsonb as doc, :names::text[] as names, \
        3 = any(:ids) as found, '\\x00ff'::bytea as bytes, ssl from pg_stat_ssl where pid = pg_backend_pid()";
    let args = json!({ "day": "2027-02-28", "price": 1.25, "doc": { "a": ["b"] }, "names": [HOSTILE, "\",{", null], "ids": [1, 3] });
    let project = postgres("?sslmode=verify-full");
    assert_eq!(
        call(&project, &bridge("", &[("q", query)]), &[("q", args.clone())])[0],
        json!([{
            "day": "2027-03-01", "price": 2.5, "doc": args["doc"], "names": args["names"], "found": true, "bytes": "\\x00ff", "ssl": true,
        }])
    );
    let odd = [("show", "show timezone"), ("loose", "select 1 where :a is null")];
    let refusals =
        call(&project, &bridge("", &odd), &[("show", json!({})), ("loose", json!({ "a": 1 }))]);
    assert_has(json!(refusals), &["reads rows only from SELECT", "(of :a); cast it"]);
    let unknown = project.with("SSL_CERT_FILE", "");
    assert_has(
        &call(&unknown, &bridge("", &[("q", "select 1")]), &[("q", json!({}))])[0],
        &["certificate"],
    );
}

#[test]
#[ignore = "needs .ci/postgres"]
fn postgres_ends_the_query_of_a_task_that_timed_out_and_names_no_password() {
    let project = postgres("");
    time_out(&project, "select pg_sleep(600)");
    let running =
        bridge("", &[("q", "select pid from pg_stat_activity where wait_event = 'PgSleep'")]);
    eventually("the query to end", || {
        (call(&project, &running, &[("q", json!({}))]) == [json!([])]).then_some(())
    });
    let wrong =
        std::env::var("SKEP_TEST_POSTGRES_URL").unwrap().replace("test-password", "wrong-word");
    let refusal =
        call(&project.with("DB", &wrong), &running, &[("q", json!({}))]).remove(0).to_string();
    assert!(
        refusal.contains("password authentication failed") && !refusal.contains("wrong-word"),
        "{refusal}"
    );
}
