//! The records of a CSV file, with what the `csv` crate leaves out: a limit of size, the lines as
//! an editor counts them, and a refusal of a quote that does not close its cell.

use std::collections::VecDeque;
use std::io::{self, Read};

use csv::{ByteRecord, Reader, ReaderBuilder, StringRecord};
use skep_protocol::value::MAX_BYTES;

pub(crate) const BOM: &[u8] = "\u{feff}".as_bytes();
pub(crate) const TOO_LONG: &str = "it is longer than 16 MiB";

/// A record's first line, and its trimmed cells.
pub(crate) type LinedRecord = (u64, Result<StringRecord, String>);

/// Reads the records, and leaves out the empty ones.
pub(crate) fn read(source: impl Read, separator: u8) -> impl Iterator<Item = LinedRecord> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    let reader = builder.from_reader(RecordBuffer { source, bytes: VecDeque::new() });
    let records = Records { reader, line: 1, previous: 0 };
    records.filter(|(_, cells)| !cells.as_ref().is_ok_and(|cells| width(cells) == 0))
}

/// How many cells there are, without the empty ones at the end.
pub(crate) fn width(cells: &StringRecord) -> usize {
    cells.len() - cells.iter().rev().take_while(|cell| cell.is_empty()).count()
}

/// Keeps what has been read until its record is whole.
struct RecordBuffer<R> {
    source: R,
    bytes: VecDeque<u8>,
}

impl<R: Read> Read for RecordBuffer<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.bytes.len() > MAX_BYTES {
            return Err(io::Error::other(TOO_LONG));
        }
        let length = self.source.read(buffer)?;
        self.bytes.extend(&buffer[..length]);
        Ok(length)
    }
}

struct Records<R> {
    reader: Reader<RecordBuffer<R>>,
    line: u64,
    /// A record can end between CR and LF.
    previous: u8,
}

impl<R> Records<R> {
    fn count_lines(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.line += u64::from(byte == b'\r' || (byte == b'\n' && self.previous != b'\r'));
            self.previous = byte;
        }
    }
}

impl<R: Read> Iterator for Records<R> {
    type Item = LinedRecord;

    fn next(&mut self) -> Option<LinedRecord> {
        let (mut record, start) = (ByteRecord::new(), self.reader.position().byte());
        let outcome = self.reader.read_byte_record(&mut record);
        let length = (self.reader.position().byte() - start) as usize;
        let written = Vec::from_iter(self.reader.get_mut().bytes.drain(..length));
        let written = written.strip_prefix(BOM).filter(|_| start == 0).unwrap_or(&written);
        let breaks = written.iter().take_while(|byte| b"\r\n".contains(byte)).count();
        self.count_lines(&written[..breaks]);
        let line = self.line;
        self.count_lines(&written[breaks..]);
        match outcome {
            Ok(is_any) => is_any.then(|| (line, cells(record, &written[breaks..]))),
            Err(why) => Some((line, Err(why.to_string()))),
        }
    }
}

fn cells(record: ByteRecord, written: &[u8]) -> Result<StringRecord, String> {
    let texts = StringRecord::from_byte_record(record).ok().zip(str::from_utf8(written).ok());
    let (mut cells, mut rest) = texts.ok_or("save it as UTF-8 text")?;
    for cell in &cells {
        let after = after(cell, rest).ok_or("a quote that opens here does not close its cell")?;
        rest = after.get(1..).unwrap_or_default();
    }
    cells.trim();
    Ok(cells)
}

/// What follows a cell as it is written, unless its quotes enclose only a part of it.
fn after<'a>(cell: &str, written: &'a str) -> Option<&'a str> {
    let Some(quoted) = written.strip_prefix('"') else { return written.strip_prefix(cell) };
    let rest = quoted.strip_prefix(&cell.trim_end_matches(' ').replace('"', "\"\""))?;
    Some(rest.trim_start_matches(' ').strip_prefix('"')?.trim_start_matches(' '))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all(text: impl Read) -> Vec<(u64, Result<String, String>)> {
        let joined = |cells: StringRecord| Vec::from_iter(&cells).join("+");
        read(text, b',').map(|(line, cells)| (line, cells.map(joined))).collect()
    }

    #[test]
    fn lines_are_counted_as_an_editor_does() {
        for end in ["\n", "\r\n", "\r"] {
            let text = "\u{feff}\na, b,\n\n,\n\"c\n\"\"d\"\"\" ,27\" wide\ne".replace('\n', end);
            let rows = [(2, "a+b+".into()), (5, format!("c{end}\"d\"+27\" wide")), (7, "e".into())];
            assert_eq!(all(text.as_bytes()), rows.map(|(line, cells)| (line, Ok(cells))));
        }
        let lines = all("a\r\u{feff}\nb".as_bytes()).into_iter().map(|(line, _)| line);
        assert_eq!(Vec::from_iter(lines), [1, 2, 3]);
    }

    #[test]
    fn a_quote_that_does_not_close_its_cell_is_refused() {
        for text in ["a,\"open\n", "a,\"open\nb,c\nd,\"e\"\n", "a,\"open\nb,\"too\n", "\"Big\" Al"]
        {
            let why = "a quote that opens here does not close its cell";
            assert_eq!(all(text.as_bytes()), [(1, Err(why.into()))], "{text}");
        }
    }

    #[test]
    fn a_cell_of_several_lines_ends_at_its_quote() {
        assert_eq!(all(&b"\"a\n\"\"b\"\"\",c"[..]), [(1, Ok("a\n\"b\"+c".into()))]);
    }

    #[test]
    fn an_endless_record_is_refused() {
        let rows = all(b"a\n".chain(io::repeat(b'x')));
        assert_eq!(rows, [(1, Ok("a".into())), (2, Err(TOO_LONG.into()))]);
    }
}
