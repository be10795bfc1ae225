//! The rows of a file of JSON Lines or CSV, one at a time.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;

use csv::{ReaderBuilder, StringRecord, Trim};
use serde_json::{Map, Value};
use skep_protocol::text;
use skep_protocol::value::MAX_BYTES;
use skep_swarm::Inputs;

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How much of a file's start tells its kind, its separator and its header.
const SAMPLE_BYTES: u64 = 1 << 20;
const SAMPLE_ROWS: usize = 20;
const BOM: &[u8] = "\u{feff}".as_bytes();

/// A row's line in the file, and what it holds.
pub(super) type Row = (u64, Result<Value, String>);
type Rows<'a> = Box<dyn Iterator<Item = Row> + 'a>;

/// With `inputs`, a CSV file's columns are those inputs, and are read by their types. Also says
/// whether the cells were left as text.
pub(super) fn read<'a>(
    path: &Path,
    inputs: Option<&'a Inputs>,
) -> Result<(Rows<'a>, bool), String> {
    if !path.metadata().map_err(|why| why.to_string())?.is_file() {
        return Err("it is read more than once, so it must be a plain file".into());
    }
    let (mut file, mut sample) = (File::open(path).map_err(|why| why.to_string())?, Vec::new());
    (&file)
        .take(SAMPLE_BYTES)
        .read_to_end(&mut sample)
        .and_then(|_| file.rewind())
        .map_err(|why| why.to_string())?;
    if sample.contains(&0) {
        return Err("save it as UTF-8 text".into());
    }
    match sample.strip_prefix(BOM).unwrap_or(&sample).trim_ascii_start() {
        [] => Err("it is empty".into()),
        [b'{' | b'[', ..] => Ok((json_lines(file), false)),
        _ => Ok((table(file, &sample, inputs)?, inputs.is_none())),
    }
}

/// For a trigger whose inputs do not take a row as text. `007` is no number.
pub(super) fn with_numbers(row: &Value) -> Value {
    let read = |cell: &Value| {
        let read = serde_json::from_str::<Value>(&cell.as_str()?.to_lowercase()).ok();
        read.filter(|it| it.is_number() || it.is_boolean())
    };
    let cells = row.as_object().into_iter().flatten();
    cells.map(|(name, cell)| (name, read(cell).unwrap_or_else(|| cell.clone()))).collect()
}

/// Whether a last row closes a table, and is not one of it.
fn is_footer(record: &StringRecord) -> bool {
    let first = record.iter().find(|it| !it.is_empty()).unwrap_or_default().to_lowercase();
    ["total", "totals", "grand total", "```"].contains(&first.trim_end_matches(':'))
}

fn json_lines(file: File) -> Rows<'static> {
    let mut file = BufReader::new(file);
    let lines = std::iter::from_fn(move || {
        let mut line = Vec::new();
        match (&mut file).take(MAX_BYTES as u64).read_until(b'\n', &mut line) {
            Ok(0) => None,
            Ok(MAX_BYTES) => Some(Err("it is longer than 16 MiB".into())),
            read => Some(read.map(|_| line).map_err(|why| why.to_string())),
        }
    });
    let parse = |line: Vec<u8>| match line.strip_prefix(BOM).unwrap_or(&line).trim_ascii() {
        [] => Ok(None),
        json => serde_json::from_slice(json)
            .map(Some)
            .map_err(|why| format!("a line must be one whole JSON value: {why}")),
    };
    Box::new(
        (1..)
            .zip(lines)
            .filter_map(move |(number, line)| Some((number, line.and_then(parse).transpose()?))),
    )
}

fn records<R: Read>(source: R, separator: u8) -> impl Iterator<Item = csv::Result<StringRecord>> {
    let reader = ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(source);
    reader.into_records().filter(|record| !record.as_ref().is_ok_and(|it| width(it) == 0))
}

/// Without the empty cells at its end.
fn width(record: &StringRecord) -> usize {
    record.len() - record.iter().rev().take_while(|cell| cell.trim().is_empty()).count()
}

/// `Account ID` names the input `account_id`.
fn input_named<'a>(cell: &str, inputs: &'a Inputs) -> Option<&'a str> {
    let plain = |name: &str| name.trim().to_lowercase().replace([' ', '-'], "_");
    inputs
        .names()
        .find(|name| *name == cell.trim())
        .or_else(|| inputs.names().find(|name| plain(name) == plain(cell)))
}

/// The separator, and the place of the header among the rows: the first that names the most inputs,
/// or without those the first that has the most columns. A title may stand above it.
fn layout(sample: &[u8], inputs: Option<&Inputs>) -> (u8, usize) {
    let score = |record: &StringRecord| match inputs {
        Some(inputs) => record.iter().filter(|cell| input_named(cell, inputs).is_some()).count(),
        None => width(record),
    };
    let scores = SEPARATORS.into_iter().flat_map(|separator| {
        let rows = records(sample, separator).map_while(Result::ok).take(SAMPLE_ROWS).enumerate();
        rows.map(move |(at, record)| (separator, at, score(&record)))
    });
    scores
        .min_by_key(|(_, at, score)| (std::cmp::Reverse(*score), *at))
        .map_or((b',', 0), |(separator, at, _)| (separator, at))
}

fn table<'a>(file: File, sample: &[u8], inputs: Option<&'a Inputs>) -> Result<Rows<'a>, String> {
    let (separator, above) = layout(sample, inputs);
    let ends_in_quote = ends_in_quote(&file).map_err(|why| why.to_string())?;
    let mut records = records(file, separator).skip(above).peekable();
    let header = records
        .next()
        .ok_or("it has no header")?
        .map_err(|why| format!("save it as UTF-8 text: {why}"))?;
    let column = |cell: &str| match inputs {
        Some(inputs) => input_named(cell, inputs).map(str::to_owned).ok_or_else(|| {
            format!(
                "its header names an {}",
                skep_swarm::unknown("input", cell.trim(), inputs.names())
            )
        }),
        None => Ok(cell.trim().to_owned()),
    };
    let columns: Vec<_> =
        header.iter().take(width(&header)).map(column).collect::<Result<_, _>>()?;
    if let Some((_, twice)) =
        columns.iter().enumerate().find(|(at, name)| columns[..*at].contains(name))
    {
        return Err(format!("its header has the column `{twice}` twice"));
    }
    Ok(Box::new(std::iter::from_fn(move || {
        let line = |position: Option<&csv::Position>| position.map_or(0, csv::Position::line);
        Some(match records.next()? {
            // The reader lets an open quote run to the end of the file.
            Ok(last)
                if records.peek().is_none()
                    && !ends_in_quote
                    && last.iter().next_back()?.contains('\n') =>
            {
                (line(last.position()), Err("a quote that opens here is never closed".into()))
            }
            Ok(last) if records.peek().is_none() && is_footer(&last) => (
                line(last.position()),
                Err("this looks like a footer; delete it, or move it up if it is data".into()),
            ),
            Ok(record) => (line(record.position()), row(&columns, &record, inputs, separator)),
            Err(why) => (line(why.position()), Err(format!("save it as UTF-8 text: {why}"))),
        })
    })))
}

fn ends_in_quote(file: &File) -> std::io::Result<bool> {
    let length = file.metadata()?.len();
    let mut tail = vec![0; length.min(SAMPLE_BYTES) as usize];
    let start = length - tail.len() as u64;
    file.read_exact_at(&mut tail, start)?;
    Ok(tail.iter().rfind(|it| !it.is_ascii_whitespace() && !SEPARATORS.contains(it)) == Some(&b'"'))
}

/// A cell that is not to be text is a number, `true`, `false` or JSON, and nothing looser.
fn typed(name: &str, cell: &str, inputs: &Inputs, separator: u8) -> Result<Value, String> {
    if inputs.takes_text(name, cell) {
        return Ok(cell.into());
    }
    // Where semicolons separate, a point often groups thousands.
    let groups = |(whole, rest): (&str, &str)| {
        (1..=3).contains(&whole.len()) && whole != "0" && rest.len() == 3
    };
    if separator == b';'
        && cell.parse::<f64>().is_ok()
        && cell.trim_start_matches('-').split_once('.').is_some_and(groups)
    {
        return Err(format!(
            "`{name}` is `{cell}`, whose point may be a decimal one or group thousands; drop it, or add a 0"
        ));
    }
    let word = cell
        .parse::<i64>()
        .map(Value::from)
        .ok()
        .or_else(|| cell.to_lowercase().parse::<bool>().map(Value::from).ok());
    word.or_else(|| serde_json::from_str(cell).ok()).ok_or_else(|| {
        format!("the input `{name}` is not valid: `{}` is no number (with a decimal point), true, false or JSON", text::head(cell, 80))
    })
}

/// An empty cell leaves its input at the default.
fn row(
    columns: &[String],
    record: &StringRecord,
    inputs: Option<&Inputs>,
    separator: u8,
) -> Result<Value, String> {
    if width(record) > columns.len() {
        return Err(format!("it has {} cells, and the header {}", width(record), columns.len()));
    }
    let mut fields = Map::new();
    for (name, cell) in columns.iter().zip(record.iter().chain(std::iter::repeat(""))) {
        let value = match inputs {
            Some(_) if cell.is_empty() => continue,
            Some(inputs) => typed(name, cell, inputs, separator)?,
            None => cell.into(),
        };
        fields.insert(name.clone(), value);
    }
    Ok(fields.into())
}
