//! A CSV file's separator, and the place of its header.
//!
//! csv-nose finds the separator. The header is found by the swarm's own names: csv-nose takes rows
//! of data for a title where some have more cells, which would lose them without a word.

use std::cmp::Reverse;

use csv::StringRecord;
use csv_nose::Sniffer;

use crate::columns::named;
use crate::records::{self, width};

const SEPARATORS: &[u8] = b",;\t|";
const SAMPLE_ROWS: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Layout {
    pub(crate) separator: u8,
    /// How many rows stand above the header.
    pub(crate) title_rows: usize,
}

/// A file's first rows and their lines.
pub(crate) struct Reading {
    separator: u8,
    lines: Vec<u64>,
    rows: Vec<StringRecord>,
}

impl Reading {
    /// `separator` is the user's own word, if they have given one. A title can mislead csv-nose, so
    /// it is overruled where another separator gives a row with more of the swarm's `names`.
    pub(crate) fn new(sample: &[u8], separator: Option<u8>, names: &[&str]) -> Self {
        let split = |separator| {
            let rows = records::read(sample, separator)
                .map_while(|(line, record)| Some((line, record.ok()?)));
            let (lines, rows) = rows.take(SAMPLE_ROWS).unzip();
            Self { separator, lines, rows }
        };
        if let Some(given) = separator {
            return split(given);
        }
        let sniffed = Sniffer::new().sniff_bytes(sample).ok().map(|found| found.dialect.delimiter);
        let sniffed = split(sniffed.filter(|found| SEPARATORS.contains(found)).unwrap_or(b','));
        let best_score =
            |reading: &Self| (0..reading.rows.len()).map(|at| reading.score(at, names)).max();
        let others = SEPARATORS.iter().copied().map(split);
        others.fold(
            sniffed,
            |best, other| if best_score(&other) > best_score(&best) { other } else { best },
        )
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

    /// Takes for the header the first row that has the most of these names. If it has other cells
    /// too, it may be data below a row as wide, or a title above one as good.
    pub(crate) fn by_names(&self, names: &[&str]) -> Result<Layout, String> {
        let scores = (0..self.rows.len()).map(|at| (at, self.score(at, names)));
        let Some((at, best @ 1..)) = scores.min_by_key(|&(_, score)| Reverse(score)) else {
            return self.by_shape(names);
        };
        let cells = width(&self.rows[at]);
        let above = self.rows[..at].iter().position(|row| width(row) >= cells);
        let below = Some(at + 1).filter(|&next| self.score(next, names) == best);
        self.with_header(at, above.or(below).filter(|_| best < cells))
    }

    /// For a header that may have any names, a title is one cell. A row with none of the likely
    /// names, above one that has some, may be a title too.
    pub(crate) fn by_shape(&self, likely: &[&str]) -> Result<Layout, String> {
        let is_table = self.rows.iter().filter(|row| row.len() > 1).count() * 2 > self.rows.len();
        let at = self.rows.iter().position(|row| is_table && width(row) > 1).unwrap_or(0);
        let is_in_doubt = self.score(at, likely) == 0 && self.score(at + 1, likely) > 0;
        self.with_header(at, is_in_doubt.then_some(at + 1))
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
            let layout = Reading::new(text.as_bytes(), None, &[]).by_shape(&["error"]);
            assert_eq!(layout, Ok(Layout { separator, title_rows }), "{text}");
        }
    }

    #[test]
    fn a_header_of_known_names_is_found_below_any_title() {
        for text in ["Towns\ncity\nOslo\n", "Towns, May\ncity,pop,area\nOslo,1,2\n"] {
            let layout = Reading::new(text.as_bytes(), None, &["city"]).by_names(&["city"]);
            assert_eq!(layout, Ok(Layout { separator: b',', title_rows: 1 }), "{text}");
        }
    }

    #[test]
    fn a_title_or_a_row_that_is_like_the_header_is_not_guessed_at() {
        for layout in [
            Reading::new(b"City, May\ncity,pop\nOslo,1\n", None, &["city"]).by_names(&["city"]),
            Reading::new(b"town,kind\nOslo,city\nBergen,town\n", None, &["city"])
                .by_names(&["city"]),
            Reading::new(b"Towns, May\ncity,pop\nOslo,1\n", None, &["city"]).by_shape(&["city"]),
        ] {
            let why = layout.unwrap_err();
            assert!(why.starts_with("line 1 or line 2 could be its header"), "{why}");
        }
    }
}
