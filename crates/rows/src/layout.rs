//! A CSV file's separator, and the place of its header.

use std::cmp::Reverse;

use csv::StringRecord;

use crate::columns::named;
use crate::records::{self, width};

/// If two fit equally well, the later is less likely to be part of a text.
const SEPARATORS: [u8; 4] = [b',', b'|', b';', b'\t'];
const SAMPLE_ROWS: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Layout {
    pub(crate) separator: u8,
    /// How many rows stand above the header.
    pub(crate) title_rows: usize,
}

/// A file's first rows and their lines, if this is its separator.
struct Reading {
    separator: u8,
    lines: Vec<u64>,
    rows: Vec<StringRecord>,
}

impl Reading {
    fn all(sample: &[u8]) -> [Self; 4] {
        SEPARATORS.map(|separator| {
            let rows = records::read(sample, separator)
                .map_while(|(line, record)| Some((line, record.ok()?)));
            let (lines, rows) = rows.take(SAMPLE_ROWS).unzip();
            Self { separator, lines, rows }
        })
    }

    /// How many of the names a row has.
    fn score(&self, at: usize, names: &[&str]) -> usize {
        let cells = self.rows.get(at).into_iter().flatten();
        cells.filter_map(|cell| named(cell, names.iter().copied())).count()
    }

    fn with_header(&self, at: usize, rival: Option<usize>) -> Result<Layout, String> {
        match rival {
            None => Ok(Layout { separator: self.separator, title_rows: at }),
            Some(rival) => Err(format!(
                "line {} or line {} could be its header; delete any title, or use JSON Lines",
                self.lines[at.min(rival)],
                self.lines[at.max(rival)]
            )),
        }
    }
}

impl Layout {
    /// Takes for the header the first row that has the most of these names. If it
    /// has other cells too, it may be data below a row as wide, or a title above one as good.
    pub(crate) fn by_names(sample: &[u8], names: &[&str]) -> Result<Self, String> {
        let readings = Reading::all(sample);
        let places = readings
            .iter()
            .flat_map(|reading| (0..reading.rows.len()).map(move |at| (reading, at)));
        let places = places.map(|(reading, at)| (reading, at, reading.score(at, names)));
        let Some((reading, at, best @ 1..)) =
            places.min_by_key(|&(_, at, score)| (Reverse(score), at))
        else {
            return Self::by_shape_of(&readings, names);
        };
        let cells = width(&reading.rows[at]);
        let above = reading.rows[..at].iter().position(|row| width(row) >= cells);
        let below = Some(at + 1).filter(|&next| reading.score(next, names) == best);
        reading.with_header(at, above.or(below).filter(|_| best < cells))
    }

    /// For a header that may have any names: the separator divides the most rows, and a title is
    /// one cell. A row with none of the likely names, above one that has some, may be a title too.
    pub(crate) fn by_shape(sample: &[u8], likely: &[&str]) -> Result<Self, String> {
        Self::by_shape_of(&Reading::all(sample), likely)
    }

    fn by_shape_of(readings: &[Reading; 4], likely: &[&str]) -> Result<Self, String> {
        let divided = |reading: &&Reading| reading.rows.iter().filter(|row| row.len() > 1).count();
        let reading = readings.iter().filter(|reading| divided(reading) > 0).max_by_key(divided);
        let reading = reading.unwrap_or(&readings[0]);
        let is_table = divided(&reading) * 2 > reading.rows.len();
        let at = reading.rows.iter().position(|row| is_table && width(row) > 1).unwrap_or(0);
        let is_in_doubt = reading.score(at, likely) == 0 && reading.score(at + 1, likely) > 0;
        reading.with_header(at, is_in_doubt.then_some(at + 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_of_any_names_is_told_by_the_shape_of_the_rows() {
        for (text, separator, title_rows) in [
            ("name,tags\nann,a\nbob,a;b;c\n", b',', 0),
            ("name,tags\nann,a\nbob,hello, world\ncy,c\n", b',', 0),
            ("name,tags\nbob,hello, world\n", b',', 0),
            ("name,tags\nbob,hello, world\ncy,hi, there\n", b',', 0),
            ("name;note\nSmith, John;\nDoe, Jane;\n", b';', 0),
            ("Orders\nid,note\n1,\n2,\n3,\n", b',', 1),
            ("Orders, May\na;b\n1,5;2,5\n3,5;4,5\n", b';', 1),
            ("Orders,,\n\na,b,c\n1,2,\n", b',', 1),
            ("v\n10\n20\n", b',', 0),
            ("v\n10\n20,5\n", b',', 0),
            (",v\na,1\nb,2\n", b',', 0),
            ("level,text\ninfo,a\nerror,\ndebug,\n", b',', 0),
            ("level;text\ninfo;a\nwarn;disk, error, retry\ninfo;b, c\n", b';', 0),
        ] {
            let layout = Layout::by_shape(text.as_bytes(), &["error"]);
            assert_eq!(layout, Ok(Layout { separator, title_rows }), "{text}");
        }
    }

    #[test]
    fn a_header_of_known_names_is_found_below_any_title() {
        for text in ["Towns\ncity\nOslo\n", "Towns, May\ncity,pop,area\nOslo,1,2\n"] {
            let layout = Layout::by_names(text.as_bytes(), &["city"]);
            assert_eq!(layout, Ok(Layout { separator: b',', title_rows: 1 }), "{text}");
        }
    }

    #[test]
    fn a_title_or_a_row_that_is_like_the_header_is_not_guessed_at() {
        for layout in [
            Layout::by_names(b"City, May\ncity,pop\nOslo,1\n", &["city"]),
            Layout::by_names(b"town,kind\nOslo,city\nBergen,town\n", &["city"]),
            Layout::by_shape(b"Towns, May\ncity,pop\nOslo,1\n", &["city"]),
        ] {
            let why = layout.unwrap_err();
            assert!(why.starts_with("line 1 or line 2 could be its header"), "{why}");
        }
    }
}
