//! A CSV file's separator, and the place of its header.

use std::cmp::Reverse;

use csv::StringRecord;

use super::columns::named;
use super::records;

/// Of two that fit equally well, the later is less likely to be part of a text.
const SEPARATORS: [u8; 4] = [b',', b'|', b';', b'\t'];
const SAMPLE_ROWS: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Layout {
    pub(super) separator: u8,
    /// How many rows stand above the header.
    pub(super) title_rows: usize,
}

/// A file's first rows and their lines, if this is its separator.
struct Reading {
    separator: u8,
    lines: Vec<u64>,
    rows: Vec<StringRecord>,
}

fn filled(row: &StringRecord) -> usize {
    row.iter().filter(|cell| !cell.is_empty()).count()
}

impl Layout {
    const PLAIN: Self = Self { separator: b',', title_rows: 0 };

    /// `names` are those that the header is likely to have.
    pub(super) fn of(sample: &[u8], names: &[&str]) -> Result<Self, String> {
        let readings = SEPARATORS.map(|separator| {
            let rows =
                records::read(sample, separator).map_while(|(line, it)| Some((line, it.ok()?)));
            let (lines, rows) = rows.take(SAMPLE_ROWS).unzip();
            Reading { separator, lines, rows }
        });
        let named = Self::by_names(&readings, names);
        named.unwrap_or_else(|| Ok(Self::by_shape(&readings).unwrap_or(Self::PLAIN)))
    }

    /// The header is the first row that has the most names. If it has other cells too, it may be
    /// data below a row as wide, or a title above a row with as many names.
    fn by_names(readings: &[Reading], names: &[&str]) -> Option<Result<Self, String>> {
        let score = |row: &StringRecord| {
            row.iter().filter_map(|it| named(it, names.iter().copied())).count()
        };
        let places = readings.iter().flat_map(|it| (0..it.rows.len()).map(move |at| (it, at)));
        let (&Reading { separator, ref lines, ref rows }, at) =
            places.min_by_key(|&(it, at)| (Reverse(score(&it.rows[at])), at))?;
        let (best, width) = (score(&rows[at]), filled(&rows[at]));
        let above = rows[..at].iter().position(|row| filled(row) >= width);
        let below = rows.get(at + 1).filter(|row| score(row) == best).map(|_| at + 1);
        (best > 0).then(|| match above.or(below).filter(|_| best < width) {
            None => Ok(Self { separator, title_rows: at }),
            Some(other) => Err(format!(
                "line {} or line {} could be its header; delete any title, or use JSON Lines",
                lines[at.min(other)],
                lines[at.max(other)]
            )),
        })
    }

    /// The separator divides the most rows, and a title is one cell.
    fn by_shape(readings: &[Reading]) -> Option<Self> {
        let divided = |it: &&Reading| it.rows.iter().filter(|row| row.len() > 1).count();
        let reading = readings.iter().filter(|it| divided(it) > 0).max_by_key(divided)?;
        let is_table = divided(&reading) * 2 > reading.rows.len();
        let header = reading.rows.iter().position(|row| is_table && filled(row) > 1);
        Some(Self { separator: reading.separator, title_rows: header.unwrap_or(0) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_is_told_by_its_names_or_by_the_shape_of_the_rows() {
        for (text, separator, title_rows) in [
            ("name,tags\nann,a\nbob,a;b;c\n", b',', 0),
            ("name,tags\nbob,hello, world\ncy,hi, there\n", b',', 0),
            ("name;note\nSmith, John;\nDoe, Jane;\n", b';', 0),
            ("Orders\nid,note\n1,\n2,\n3,\n", b',', 1),
            ("Orders, May\na;b\n1,5;2,5\n3,5;4,5\n", b';', 1),
            ("Orders,,\n\na,b,c\n1,2,\n", b',', 1),
            ("v\n10\n20,5\n", b',', 0),
            ("Towns\ncity\nOslo\n", b',', 1),
            ("Towns, May\ncity,pop,area\nOslo,1,2\n", b',', 1),
        ] {
            let layout = Layout::of(text.as_bytes(), &["city"]);
            assert_eq!(layout, Ok(Layout { separator, title_rows }), "{text}");
        }
    }

    #[test]
    fn a_title_or_a_row_that_is_like_the_header_is_not_guessed_at() {
        for text in ["City, May\ncity,pop\nOslo,1\n", "town,kind\nOslo,city\nBergen,town\n"] {
            let why = Layout::of(text.as_bytes(), &["city"]).unwrap_err();
            assert!(why.starts_with("line 1 or line 2 could be its header"), "{why}");
        }
    }
}
