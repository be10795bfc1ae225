//! The rows of a file of JSON or CSV, one at a time.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde_json::{Map, Value};
use skep_protocol::text;

use crate::columns::{Columns, Shape};
use crate::dates::DateOrder;
use crate::fields::Fields;
use crate::footers::{Finder, Footers};
use crate::json;
use crate::layout::{Layout, Reading};
use crate::numbers::DecimalSign;
use crate::records::{self, BOM};

/// How much of a file's start tells its kind, its separator and its header.
const SAMPLE_BYTES: u64 = 1 << 20;

// What the user says of a file that leaves it in doubt. A doc comment would become the help's.
#[derive(Debug, Clone, Copy, Default, clap::Args)]
#[group(skip)]
pub struct Assurances {
    /// The character between the cells of the CSV file, or `tab` [default: the one that fits]
    #[arg(long, value_name = "CHARACTER", requires = "each", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// Every row of the CSV file is data, even one that looks like a total
    #[arg(long, requires = "each")]
    no_footer: bool,
    /// The point in a cell such as 1.250 is a decimal one
    #[arg(long, requires = "each")]
    decimal_point: bool,
    /// The comma in a cell such as 1,250 is a decimal one
    #[arg(long, requires = "each", conflicts_with = "decimal_point")]
    decimal_comma: bool,
    /// How a date such as 03/04/2026 is meant
    #[arg(long, value_name = "ORDER", requires = "each")]
    pub(crate) dates: Option<DateOrder>,
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        [sign] if !b"\"\r\n".contains(sign) => Ok(*sign),
        _ => Err("it is one ASCII character other than a quote, or `tab`"),
    }
}

impl Assurances {
    pub(crate) fn decimal_sign(self) -> Option<DecimalSign> {
        self.decimal_point
            .then_some(DecimalSign::Point)
            .or(self.decimal_comma.then_some(DecimalSign::Comma))
    }
}

/// Where a row is in its file.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    pub line: u64,
    /// Its number in a JSON list, from 1, since one line may hold them all.
    pub item: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Row {
    /// A run's inputs, or an event.
    pub data: Value,
    /// The fields that name no input. They go to the output, and not to the run.
    pub labels: Map<String, Value>,
}

pub type Rows<'a> = Box<dyn Iterator<Item = (Place, Result<Row, String>)> + 'a>;

/// A file whose kind and layout are known. Its rows can be read any number of times.
pub struct RowFile<'a> {
    path: &'a Path,
    kind: Kind<'a>,
}

enum Kind<'a> {
    Table(Table<'a>),
    Json { is_list: bool, fields: Fields<'a> },
}

/// What a first reading of a whole CSV file has shown.
struct Table<'a> {
    layout: Layout,
    header_line: u64,
    columns: Columns<'a>,
    footers: Footers,
}

fn open(path: &Path) -> Result<File, String> {
    File::open(path).map_err(|why| why.to_string())
}

fn values(file: File, is_list: bool) -> json::Values {
    if is_list { json::items(file) } else { json::lines(file) }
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
        let kind = match sample.strip_prefix(BOM).unwrap_or(&sample).trim_ascii_start() {
            [] => return Err("it is empty".into()),
            start @ [b'{' | b'[', ..] if assurances.delimiter.is_none() => {
                let is_list = json::is_list(start);
                let rows = values(open(path)?, is_list).filter_map(|(_, row)| row.ok());
                Kind::Json { is_list, fields: Fields::survey(rows, shape, assurances.dates) }
            }
            _ if assurances.delimiter.is_none()
                && path.extension().is_some_and(|end| end == "json" || end == "jsonl") =>
            {
                return Err(
                    "JSON rows start with `{` or `[`; delete what stands before that".into()
                );
            }
            _ => {
                Kind::Table(Table::survey(open(path)?, &sample, shape, converts_text, assurances)?)
            }
        };
        Ok(Self { path, kind })
    }

    pub fn rows(&self) -> Result<Rows<'_>, String> {
        let file = open(self.path)?;
        Ok(match &self.kind {
            Kind::Table(table) => table.rows(file),
            Kind::Json { is_list, fields } => {
                Box::new((1..).zip(values(file, *is_list)).map(|(item, (line, row))| {
                    (
                        Place { line, item: is_list.then_some(item) },
                        row.and_then(|row| fields.row(row)),
                    )
                }))
            }
        })
    }

    /// What the user should know of how the rows are read.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        let labels = match &self.kind {
            Kind::Table(Table { layout, header_line, columns, .. }) => {
                if layout.title_rows > 0 {
                    remarks
                        .push(format!("line {header_line} is taken as the header, below a title"));
                }
                Vec::from_iter(columns.labels.iter().map(|(_, name)| name.as_str()))
            }
            Kind::Json { fields, .. } => fields.labels.iter().map(String::as_str).collect(),
        };
        if !labels.is_empty() {
            remarks.push(format!(
                "kept only as labels, since they name no input: `{}`",
                text::head(&labels.join("`, `"), 400)
            ));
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
        assurances: Assurances,
    ) -> Result<Self, String> {
        let schema = shape.inputs().json_schema();
        let names = shape.names(&schema);
        let read = |needed: &[&str]| Reading::new(sample, assurances.delimiter, needed);
        let layout = match shape {
            Shape::Inputs(..) => read(&names).by_names(&names)?,
            Shape::Event(_, trigger) => read(&Vec::from_iter(trigger.fields())).by_shape(&names)?,
        };
        let mut records = records::read(file, layout.separator).skip(layout.title_rows);
        let (header_line, header) = records.next().ok_or("it has no header")?;
        let header = header.map_err(|why| format!("line {header_line}: {why}"))?;
        let mut columns = Columns::new(&header, shape, &schema, converts_text, assurances)?;
        let mut finder = Finder::new(&header);
        for (line, cells) in records.filter_map(|(line, cells)| Some((line, cells.ok()?))) {
            columns.note(&cells);
            finder.note(line, cells);
        }
        let footers = if assurances.no_footer { Footers::new() } else { finder.finish() };
        Ok(Self { layout, header_line, columns, footers })
    }

    fn rows<'t>(&'t self, file: impl Read + 't) -> Rows<'t> {
        let records = records::read(file, self.layout.separator).skip(self.layout.title_rows + 1);
        Box::new(records.map(|(line, cells)| {
            let row = match self.footers.get(&line) {
                Some(why) => Err(format!(
                    "this looks like a footer, since {why}; delete it, or if every row is data, \
                     add --no-footer"
                )),
                None => cells.and_then(|cells| self.columns.row(&cells)),
            };
            (Place { line, item: None }, row)
        }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};
    use skep_swarm::{EventSource, Trigger};

    use super::*;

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
                let Ok(table) = Table::survey(
                    text.as_bytes(),
                    text.as_bytes(),
                    shape,
                    true,
                    Assurances::default(),
                ) else {
                    continue;
                };
                let lines = Vec::from_iter(
                    table.rows(text.as_bytes()).map(|(place, _)| place.line as usize),
                );
                assert!(lines.is_sorted_by(|above, below| above < below));
                assert!(lines.last() <= Some(&all));
                count += lines.len();
            }
        });
        assert!(count > 1000, "{count}");
    }
}
