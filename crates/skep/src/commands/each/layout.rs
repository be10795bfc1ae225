//! A CSV file's separator, and the place of its header.

use std::cmp::Reverse;

use csv::StringRecord;
use skep_swarm::Inputs;

use super::columns::input_named;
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

impl Layout {
    const PLAIN: Self = Self { separator: b',', title_rows: 0 };

    pub(super) fn of(sample: &[u8], inputs: Option<&Inputs>) -> Self {
        let readings = SEPARATORS.map(|separator| {
            let rows = records::read(sample, separator).map_while(|(_, cells)| cells.ok());
            (separator, Vec::from_iter(rows.take(SAMPLE_ROWS)))
        });
        let named = inputs.and_then(|inputs| Self::by_names(&readings, inputs));
        named.or_else(|| Self::by_shape(&readings)).unwrap_or(Self::PLAIN)
    }

    /// The header is the first row that names the most inputs.
    fn by_names(readings: &[(u8, Vec<StringRecord>)], inputs: &Inputs) -> Option<Self> {
        let scores = readings.iter().flat_map(|&(separator, ref rows)| {
            rows.iter().enumerate().map(move |(title_rows, row)| {
                let names = row.iter().filter_map(|cell| input_named(cell, inputs)).count();
                (names, Self { separator, title_rows })
            })
        });
        let fitting = scores.filter(|(names, _)| *names > 0);
        fitting.min_by_key(|(names, it)| (Reverse(*names), it.title_rows)).map(|(_, it)| it)
    }

    /// The separator divides the most rows, and the header is the first row of the median width or
    /// more. So a few rows that are too wide are errors, and are not taken for the header.
    fn by_shape(readings: &[(u8, Vec<StringRecord>)]) -> Option<Self> {
        let divided = |rows: &[StringRecord]| rows.iter().filter(|row| row.len() > 1).count();
        let fitting = readings.iter().filter(|(_, rows)| divided(rows) > 0);
        let (separator, rows) = fitting.max_by_key(|(_, rows)| divided(rows))?;
        let mut widths = Vec::from_iter(rows.iter().map(StringRecord::len));
        let (_, median, _) = widths.select_nth_unstable((rows.len() - 1) / 2);
        let title_rows = rows.iter().position(|row| row.len() >= *median)?;
        Some(Self { separator: *separator, title_rows })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_is_told_by_the_shape_of_most_rows() {
        for (text, separator, title_rows) in [
            ("name,tags\nann,a\nbob,a;b;c\n", b',', 0),
            ("name,tags\nann,a\nbob,hello, world\ncy,c\n", b',', 0),
            ("name,tags\nbob,hello, world\n", b',', 0),
            ("Orders, May\na;b\n1,5;2,5\n3,5;4,5\n", b';', 1),
            ("Orders,,\n\na,b,c\n1,2,\n", b',', 1),
            ("v\n10\n20\n", b',', 0),
        ] {
            assert_eq!(
                Layout::of(text.as_bytes(), None),
                Layout { separator, title_rows },
                "{text}"
            );
        }
    }
}
