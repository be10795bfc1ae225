//! The rows of a file of JSON Lines or CSV, one at a time.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::Path;

use csv::StringRecord;
use serde_json::Value;
use skep_protocol::text;
use skep_protocol::value::MAX_BYTES;

use super::columns::{Columns, Shape};
use super::layout::Layout;
use super::records::{self, BOM, TOO_LONG};

/// How much of a file's start tells its kind, its separator and its header.
const SAMPLE_BYTES: u64 = 1 << 20;

/// Each row's line in the file, and what it holds.
pub(super) type Rows<'a> = Box<dyn Iterator<Item = (u64, Result<Value, String>)> + 'a>;

/// With what the user should know of how they are read.
pub(super) fn read<'a>(path: &Path, shape: Shape<'a>) -> Result<(Rows<'a>, Vec<String>), String> {
    if !path.metadata().map_err(|why| why.to_string())?.is_file() {
        return Err("it is read more than once, so it must be a plain file".into());
    }
    let (file, mut sample) = (File::open(path).map_err(|why| why.to_string())?, Vec::new());
    (&file).take(SAMPLE_BYTES).read_to_end(&mut sample).map_err(|why| why.to_string())?;
    if sample.contains(&0) {
        return Err("save it as UTF-8 text".into());
    }
    let whole = Cursor::new(sample.clone()).chain(file);
    match sample.strip_prefix(BOM).unwrap_or(&sample).trim_ascii_start() {
        [] => Err("it is empty".into()),
        [b'{' | b'[', ..] => Ok((json_lines(whole), Vec::new())),
        _ => table(whole, &sample, shape),
    }
}

fn table<'a>(
    file: impl Read + 'a,
    sample: &[u8],
    shape: Shape<'a>,
) -> Result<(Rows<'a>, Vec<String>), String> {
    let schema = shape.inputs().json_schema();
    let Layout { separator, title_rows } = match shape {
        Shape::Inputs(..) => Layout::by_names(sample, &shape.names(&schema))?,
        Shape::Event(..) => Layout::by_shape(sample, &shape.names(&schema))?,
    };
    let mut records = records::read(file, separator).skip(title_rows).peekable();
    let (line, header) = records.next().ok_or("it has no header")?;
    let header = header.map_err(|why| format!("line {line}: {why}"))?;
    let columns = Columns::new(&header, shape, &schema, separator)?;
    let others = text::head(&columns.left_out.join("`, `"), 400);
    let remarks = [
        (title_rows > 0).then(|| format!("line {line} is taken as the header, below a title")),
        (!others.is_empty()).then(|| format!("left out, since they name no input: `{others}`")),
    ];
    let rows = std::iter::from_fn(move || {
        let (line, cells) = records.next()?;
        let row = cells.and_then(|cells| match records.peek().is_none() && is_footer(&cells) {
            true => Err("this looks like a footer; delete it, or move it up if it is data".into()),
            false => columns.row(&cells),
        });
        Some((line, row))
    });
    Ok((Box::new(rows), remarks.into_iter().flatten().collect()))
}

/// Whether a last row closes a table, and is not one of it.
fn is_footer(cells: &StringRecord) -> bool {
    let first = cells.iter().find(|it| !it.is_empty()).unwrap_or_default().to_lowercase();
    ["total", "totals", "grand total", "```"].contains(&first.trim_end_matches(':'))
}

fn json_lines(file: impl Read + 'static) -> Rows<'static> {
    let mut file = BufReader::new(file);
    let mut is_cut = false;
    let lines = std::iter::from_fn(move || {
        if is_cut && let Err(why) = file.skip_until(b'\n') {
            return Some(Err(why.to_string()));
        }
        let mut line = Vec::new();
        let read = (&mut file).take(MAX_BYTES as u64).read_until(b'\n', &mut line);
        is_cut = line.len() == MAX_BYTES && !line.ends_with(b"\n");
        match read {
            Ok(0) => None,
            _ if is_cut => Some(Err(TOO_LONG.into())),
            read => Some(read.map(|_| line).map_err(|why| why.to_string())),
        }
    });
    let parse = |line: Vec<u8>| match line.strip_prefix(BOM).unwrap_or(&line).trim_ascii() {
        [] => Ok(None),
        b"[" => Err("this opens a list; `jq -c '.[]'` gives each of its rows a line".into()),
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

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};
    use skep_swarm::{EventSource, Trigger};

    use super::*;
    use crate::disk;

    #[test]
    fn a_line_that_is_too_long_is_one_fault() {
        let long = std::io::repeat(b'x').take(MAX_BYTES as u64 + 9);
        let rows = Vec::from_iter(json_lines(long.chain(&b"\n[]"[..])));
        assert_eq!(rows, [(1, Err(TOO_LONG.into())), (2, Ok(json!([])))]);
    }

    #[test]
    fn fuzz_tables() {
        let samples = [
            "\u{feff}Orders, May\r\n\r\nid;sum\r\n1;2,5\r\n2;1.250\r\n",
            "id,note\n1,\"a\nb \"\"c\"\"\"\n2,d|e\n,\n3\n",
        ];
        let swarm = "inputs: { id: { type: integer }, note: {}, sum: {} }";
        let bundle = disk::load_text("swarm.yaml".as_ref(), swarm).unwrap();
        let (inputs, mut count) = (&bundle.main().inputs, 0);
        let given = Map::from_iter(["note", "sum"].map(|name| (name.into(), json!(1))));
        let trigger = Trigger::plain("t".into(), EventSource::Topic("t".into()));
        skep_fuzz::rounds(1000, |fuzz| {
            let text = fuzz.text(&samples);
            let all = text.replace("\r\n", "\n").split(['\r', '\n']).count();
            for shape in [Shape::Inputs(inputs, &given), Shape::Event(inputs, &trigger)] {
                let Ok((rows, _)) = table(text.as_bytes(), text.as_bytes(), shape) else {
                    continue;
                };
                let lines = Vec::from_iter(rows.map(|(line, _)| line as usize));
                assert!(lines.is_sorted_by(|above, below| above < below));
                assert!(lines.last() <= Some(&all));
                count += lines.len();
            }
        });
        assert!(count > 1000, "{count}");
    }
}
