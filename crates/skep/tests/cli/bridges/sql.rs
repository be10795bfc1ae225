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
    let authority = std::env::var("SKEP_TEST_POSTGRES_CA").unwrap();
    let named = postgres(&format!("?sslrootcert={authority}&sslmode=verify-full"))
        .with("SSL_CERT_FILE", "");
    assert_eq!(
        call(&named, &bridge("", &[("q", "select 1 as n")]), &[("q", json!({}))])[0],
        json!([{ "n": 1 }])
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

#[test]
fn sqlite_keeps_every_digit() {
    let query = "select :id as id, (select value from json_each(:ids)) as listed, 1e999 as vast";
    let args = json!({ "id": u64::MAX, "ids": [u64::MAX] });
    assert_eq!(
        call(&sqlite(), &bridge("", &[("q", query)]), &[("q", args)])[0],
        json!([{ "id": u64::MAX.to_string(), "listed": u64::MAX.to_string(), "vast": "Infinity" }])
    );
}

#[test]
fn a_write_that_sqlite_would_round_is_refused() {
    let queries = [
        ("make", r#"create table "a""b" (id integer, words text, sum numeric, about real)"#),
        ("add", r#"insert into "a""b" values (:id, :words, :sum, :about)"#),
        ("set", r#"update "a""b" set sum = (select value from json_each(:sums))"#),
        ("all", r#"select * from "a""b""#),
    ];
    let ether = "1.000000000000000001";
    let row = |id| json!({ "id": id, "words": ether, "sum": 2, "about": "3.3333333333333333" });
    let calls = [
        ("make", json!({})),
        ("add", row(json!(1))),
        ("add", row(json!("123456789012345678901234"))),
        ("add", row(json!(u64::MAX))),
        ("set", json!({ "sums": ["99999999999999.99"] })),
        ("all", json!({})),
    ];
    let outcomes = call(&sqlite(), &bridge("writes: true,", &queries), &calls);
    for refusal in &outcomes[2..5] {
        assert_has(refusal, &["would round a long number"]);
    }
    assert_eq!(outcomes[5], json!([{ "id": 1, "words": ether, "sum": 2, "about": 10.0 / 3.0 }]));
}

#[test]
#[ignore = "needs .ci/postgres"]
fn postgres_keeps_every_digit() {
    let query = "select :id::numeric + 1 as next, :sums::numeric[] as sums, 1.50 as price, \
        0.1::float8 + 0.2 as double, jsonb_build_object('id', :id::numeric) as doc";
    let args = json!({ "id": "123456789012345678901", "sums": ["0.12345678901234567890"] });
    assert_eq!(
        call(&postgres(""), &bridge("", &[("q", query)]), &[("q", args.clone())])[0],
        json!([{
            "next": "123456789012345678902", "sums": args["sums"], "price": 1.5, "double": 0.1 + 0.2, "doc": { "id": args["id"] },
        }])
    );
}

#[test]
fn a_write_that_sqlite_has_committed_is_not_made_by_the_next_attempt() {
    let project = sqlite();
    let queries = [
        ("make", "create table charges (n integer)"),
        ("charge", "insert into charges values (1)"),
        ("all", "select * from charges"),
    ];
    let bridge = bridge("writes: true,", &queries);
    call(&project, &bridge, &[("make", json!({}))]);
    // No result fits this schema, so the first attempt fails after its commit.
    let agent = format!("{bridge}\n    output_schema: {{ type: string }}");
    project.write(
        "swarm.yaml",
        &format!("steps: {{ s: {{ agent: b.charge, retry: 1 }} }}\nagents:\n  b:\n    {agent}"),
    );
    assert_has(&project.run(&[], 1)["error"], &["is not made again"]);
    assert_eq!(call(&project, &bridge, &[("all", json!({}))]), [json!([{ "n": 1 }])]);
}

#[test]
#[ignore = "needs .ci/postgres"]
fn postgres_write_is_made_once_though_its_runner_is_killed_as_it_commits() {
    let queries = [
        ("table", "create table charges (id serial, kind text)"),
        (
            "gate",
            "create function gate() returns trigger language plpgsql as 'begin \
            while new.kind = ''held'' and not exists (select from charges where kind = ''go'') loop \
            perform pg_sleep(0.02); end loop; return null; end'",
        ),
        (
            "trigger",
            "create constraint trigger gate after insert on charges initially deferred \
            for each row execute function gate()",
        ),
        ("charge", "insert into charges (kind) values (:kind) returning id"),
        (
            "committing",
            "select 1 as n from pg_stat_activity where query = 'COMMIT' and wait_event = 'PgSleep'",
        ),
        ("held", "select id from charges where kind = 'held'"),
    ];
    let (observer, project, bridge) =
        (postgres(""), postgres(""), bridge("writes: true,", &queries));
    let ask = |query, args| call(&observer, &bridge, &[(query, args)]).remove(0);
    for query in ["table", "gate", "trigger"] {
        assert_eq!(ask(query, json!({})), json!([]));
    }
    let step = "{ agent: b.charge, args: { kind: held } }";
    project.write("swarm.yaml", &format!("steps: {{ s: {step} }}\nagents:\n  b:\n    {bridge}"));
    let runner = project.start(&["run", "--id", "r"]);
    eventually("the commit", || (ask("committing", json!({})) != json!([])).then_some(()));
    drop(runner);
    ask("charge", json!({ "kind": "go" }));
    assert_eq!(project.run(&[], 0)["result"]["s"], json!([{ "id": 1 }]));
    assert_eq!(ask("held", json!({})), json!([{ "id": 1 }]));
}

#[test]
#[ignore = "needs .ci/postgres"]
fn postgres_behind_a_transaction_pooler_serves_a_bridge_and_is_refused_as_a_store() {
    let pooled = std::env::var("SKEP_TEST_POOLER_URL").expect(".ci/postgres sets this");
    let project = Project::empty().with("DB", &pooled);
    let left = "select current_setting('search_path') as path, current_setting('enable_seqscan') as scans, \
        (select count(*) from pg_prepared_statements where statement not like '%search_path%') as prepared";
    let queries = bridge("", &[("q", "select :n::int + 1 as n"), ("left", left)]);
    let calls = [("q", json!({ "n": 1 })), ("q", json!({ "n": 2 })), ("left", json!({}))];
    let expected = json!([[{ "n": 2 }], [{ "n": 3 }], [{ "path": "\"$user\", public", "scans": "on", "prepared": 0 }]]);
    assert_eq!(json!(call(&project, &queries, &calls)), expected);

    let refused = Project::empty().with("SKEP_STORE", &pooled).skep(&["runs", "list"]);
    assert_has(refused.stderr, &["pooler in transaction mode"]);
    assert_eq!(json!(call(&project, &queries, &calls)), expected);
}
