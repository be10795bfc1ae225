//! Keeps SQLite from rounding a long number that it is given as text.
//!
//! A column for integers or decimals turns such a text into a double, and reports nothing. So for
//! the time of one connection, a trigger on each table looks for that double in the rows written.

use rusqlite::Connection;
use serde_json::Value;
use skep_protocol::number;

const REFUSAL: &str = "SQLite would round a long number here; keep it in a column of TEXT, or \
    shorten it with `| round(2)`";

/// Selects the statements that create the triggers. A column that is declared for doubles may round.
const TRIGGERS: &str = r#"
    SELECT format(
        'CREATE TEMP TRIGGER "%w" AFTER %s ON main."%w" WHEN EXISTS
             (SELECT 1 FROM skep_long WHERE rounded IN (%s) AND NOT ifnull(written IN (%s), false))
         BEGIN SELECT RAISE(ABORT, %Q); END',
        'skep ' || event.column1 || name, event.column1, name, cells, cells, ?1)
    FROM (SELECT t.name, group_concat(format('NEW."%w"', c.name)) AS cells
          FROM pragma_table_list t, pragma_table_info(t.name) c
          WHERE t.schema = 'main' AND t.type = 'table' AND t.name NOT GLOB 'sqlite_*'
            AND upper(c.type) NOT IN ('REAL', 'FLOAT', 'DOUBLE', 'DOUBLE PRECISION')
          GROUP BY t.name),
         (VALUES ('INSERT'), ('UPDATE')) event"#;

fn long_numbers(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(long_numbers).collect(),
        Value::Object(fields) => fields.values().flat_map(long_numbers).collect(),
        Value::String(text) if number::is_long(text) || is_unsigned(text) => vec![text],
        _ => Vec::new(),
    }
}

/// SQLite's integers are signed, so the upper half of 64 bits is long for it too.
fn is_unsigned(text: &str) -> bool {
    text.parse::<u64>().is_ok_and(|whole| i64::try_from(whole).is_err())
}

/// Has a write on this connection fail if it rounds a long number among the values.
pub(super) fn refuse(connection: &Connection, values: &[Value]) -> rusqlite::Result<()> {
    let long = Vec::from_iter(values.iter().flat_map(long_numbers));
    if long.is_empty() {
        return Ok(());
    }
    // The columns have no type, so that comparing them converts nothing.
    connection.execute_batch(
        "CREATE TEMP TABLE skep_long (rounded, written);
         CREATE INDEX temp.skep_long_by_rounded ON skep_long (rounded)",
    )?;
    let fill = "INSERT INTO skep_long SELECT CAST(value AS REAL), value FROM json_each(?1)";
    connection.execute(fill, [Value::from(long).to_string()])?;
    let mut select = connection.prepare(TRIGGERS)?;
    let triggers = select.query_map([REFUSAL], |row| row.get::<_, String>(0))?;
    let triggers = triggers.collect::<Result<Vec<_>, _>>()?;
    triggers.iter().try_for_each(|trigger| connection.execute_batch(trigger))
}
