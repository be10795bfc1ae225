//! The rows of a file of JSON Lines or CSV, one at a time.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use serde_json::Value;
use skep_protocol::value::MAX_BYTES;
use skep_protocol::{json, text};

use crate::columns::{Columns, Shape};
use crate::footers::{Finder, Footers};
use crate::layout::Layout;
use crate::points::Points;
use crate::records::{self, BOM, TOO_LONG};

/// How much of a file's start tells its kind, its separator and its header.
const SAMPLE_BYTES: u64 = 1 << 20;

// What the user says of a CSV file that leaves it in doubt. A doc comment would become the help's.
#[derive(Debug, Clone, Copy, clap::Args)]
#[group(skip)]
pub struct Assurances {
    /// Every row of the CSV file is data, even one that looks like a total
    #[arg(long, requires = "each")]
    no_footer: bool,
    /// The point in a cell such as 1.250 is a decimal one
    #[arg(long, requires = "each")]
    decimal_point: bool,
}

/// Each row's line in the file, and what it holds.
pub type Rows<'a> = Box<dyn Iterator<Item = (u64, Result<Value, String>)> + 'a>;

/// A file whose kind and layout are known. Its rows can be read any number of times.
pub struct RowFile<'a> {
    path: &'a Path,
    /// `None` for JSON Lines.
    table: Option<Table<'a>>,
}

/// What a first reading of a whole CSV file has shown.
struct Table<'a> {
    layout: Layout,
    header_line: u64,
    columns: Columns<'a>,
    points: Vec<Points>,
    footers: Footers,
}

fn open(path: &Path) -> Result<File, String> {
    File::open(path).map_err(|why| why.to_string())
}

impl<'a> RowFile<'a> {
    /// `converts_text` is whether the swarm may make a number of a cell that it is given as text.
    pub fn open(
        path: &'a Path,
        shape: Shape<'a>,
        converts_text: bool,
        assurances: Assurances,
    ) -> Result<Self, String> {
        if !path.metadata().map_err(|why| why.to_string())?.is_file() {
            return Err("it is read more than once, so it must be a plain file".into());
        }
        let mut sample = Vec::new();
        open(path)?.take(SAMPLE_BYTES).read_to_end(&mut sample).map_err(|why| why.to_string())?;
        if sample.contains(&0) {
            return Err("save it as UTF-8 text".into());
        }
        let mut table = match sample.strip_prefix(BOM).unwrap_or(&sample).trim_ascii_start() {
            [] => return Err("it is empty".into()),
            [b'{' | b'[', ..] => None,
            _ => Some(Table::survey(open(path)?, &sample, shape, converts_text)?),
        };
        if let Some(table) = &mut table {
            if assurances.no_footer {
                table.footers.clear();
            }
            if assurances.decimal_point {
                table.points.fill(Points::DECIMAL);
            }
        }
        Ok(Self { path, table })
    }

    pub fn rows(&self) -> Result<Rows<'_>, String> {
        let file = open(self.path)?;
        Ok(match &self.table {
            Some(table) => table.rows(file),
            None => json_lines(file),
        })
    }

    /// What the user should know of how the rows are read.
    pub fn remarks(&self) -> Vec<String> {
        let Some(Table { layout, header_line, columns, .. }) = &self.table else {
            return Vec::new();
        };
        let mut remarks = Vec::new();
        if layout.title_rows > 0 {
            remarks.push(format!("line {header_line} is taken as the header, below a title"));
        }
        let others = text::head(&columns.left_out.join("`, `"), 400);
        if !others.is_empty() {
            remarks.push(format!("left out, since they name no input: `{others}`"));
        }
        remarks
    }
}

impl<'a> Table<'a> {
    fn survey(
        file: impl Read,
        sample: &[u8],
        shape: Shape<'a>,
        converts_text: bool,
    ) -> Result<Self, String> {
        let schema = shape.inputs().json_schema();
        let layout = match shape {
            Shape::Inputs(..) => Layout::by_names(sample, &shape.names(&schema))?,
            Shape::Event(..) => Layout::by_shape(sample, &shape.names(&schema))?,
        };
        let mut records = records::read(file, layout.separator).skip(layout.title_rows);
        let (header_line, header) = records.next().ok_or("it has no header")?;
        let header = header.map_err(|why| format!("line {header_line}: {why}"))?;
        let columns = Columns::new(&header, shape, &schema, converts_text)?;
        let (mut points, mut finder) =
            (vec![Points::default(); header.len()], Finder::new(&header));
        for (line, cells) in records.filter_map(|(line, cells)| Some((line, cells.ok()?))) {
            for (column, cell) in points.iter_mut().zip(&cells) {
                column.note(cell);
            }
            finder.note(line, cells);
        }
        Ok(Self { layout, header_line, columns, points, footers: finder.finish() })
    }

    fn rows<'t>(&'t self, file: impl Read + 't) -> Rows<'t> {
        let records = records::read(file, self.layout.separator).skip(self.layout.title_rows + 1);
        Box::new(records.map(|(line, cells)| {
            let row = match self.footers.get(&line) {
                Some(why) => Err(format!(
                    "this looks like a footer, since {why}; delete it, or if every row is data, \
                     add --no-footer"
                )),
                None => cells.and_then(|cells| self.columns.row(&cells, &self.points)),
            };
            (line, row)
        }))
    }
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
        line => json::read_strictly(line).map(Some).map_err(|why| match why.is_data() {
            true => why.to_string(),
            false => format!("a line must be one whole JSON value: {why}"),
        }),
    };
    let rows = lines.map(move |line| line.and_then(parse).transpose());
    Box::new((1..).zip(rows).filter_map(|(number, row)| Some((number, row?))))
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};
    use skep_swarm::{EventSource, Trigger};

    use super::*;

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
        let bundle = skep_swarm::Bundle::from_text("swarm.yaml", swarm).unwrap();
        let (inputs, mut count) = (&bundle.main().inputs, 0);
        let given = Map::from_iter(["note", "sum"].map(|name| (name.into(), json!(1))));
        let trigger = Trigger::plain("t".into(), EventSource::Topic("t".into()));
        skep_fuzz::check(1000, skep_fuzz::text(&samples), |text| {
            let all = text.replace("\r\n", "\n").split(['\r', '\n']).count();
            for shape in [Shape::Inputs(inputs, &given), Shape::Event(inputs, &trigger)] {
                let Ok(table) = Table::survey(text.as_bytes(), text.as_bytes(), shape, true) else {
                    continue;
                };
                let lines =
                    Vec::from_iter(table.rows(text.as_bytes()).map(|(line, _)| line as usize));
                assert!(lines.is_sorted_by(|above, below| above < below));
                assert!(lines.last() <= Some(&all));
                count += lines.len();
            }
        });
        assert!(count > 1000, "{count}");
    }
}
