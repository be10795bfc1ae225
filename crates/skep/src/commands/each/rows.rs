//! The rows of a file of JSON Lines or CSV, one at a time.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::Path;

use csv::{ReaderBuilder, StringRecord};
use serde_json::{Map, Value};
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

/// With `inputs`, a CSV file's columns are those inputs, and are read by their types.
pub(super) fn read<'a>(path: &Path, inputs: Option<&'a Inputs>) -> Result<Rows<'a>, String> {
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
        [b'{' | b'[', ..] => Ok(json_lines(file)),
        _ => table(file, &sample, inputs),
    }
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
    let mut records = records(file, separator).skip(above);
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
    Ok(Box::new(records.map(move |record| match record {
        Ok(record) => {
            (record.position().map_or(0, csv::Position::line), row(&columns, &record, inputs))
        }
        Err(why) => (
            why.position().map_or(0, csv::Position::line),
            Err(format!("save it as UTF-8 text: {why}")),
        ),
    })))
}

/// An empty cell leaves its input at the default.
fn row(
    columns: &[String],
    record: &StringRecord,
    inputs: Option<&Inputs>,
) -> Result<Value, String> {
    if width(record) > columns.len() {
        return Err(format!("it has {} cells, and the header {}", width(record), columns.len()));
    }
    let mut fields = Map::new();
    for (name, cell) in columns.iter().zip(record.iter().chain(std::iter::repeat(""))) {
        let value = match inputs {
            Some(_) if cell.is_empty() => continue,
            Some(inputs) => inputs.read(name, cell).map_err(|why| why.to_string())?,
            None => cell.into(),
        };
        fields.insert(name.clone(), value);
    }
    Ok(fields.into())
}
