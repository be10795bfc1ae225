//! Whether the point in a cell such as `9.400` is a decimal one, or may group thousands.

use skep_protocol::number;

/// What all the cells of one column show of how it writes numbers.
#[derive(Debug, Clone, Default)]
pub(crate) struct Points {
    /// A cell such as `20.5`.
    has_decimal_point: bool,
    /// A cell such as `0.125` or `9.4000`, so three places are nothing unusual.
    has_three_places: bool,
    /// A cell such as `20,5` or `1.234.567`.
    has_grouping: bool,
}

/// Whether it is one to three digits, a point, and three more.
fn may_group(cell: &str) -> bool {
    let are_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    cell.trim_start_matches(['-', '+']).split_once('.').is_some_and(|(whole, rest)| {
        (1..=3).contains(&whole.len())
            && !whole.starts_with('0')
            && rest.len() == 3
            && are_digits(whole)
            && are_digits(rest)
    })
}

impl Points {
    pub(crate) const DECIMAL: Self =
        Self { has_decimal_point: true, has_three_places: true, has_grouping: false };

    pub(crate) fn note(&mut self, cell: &str) {
        if !number::is_number(cell) {
            self.has_grouping |= number::is_number(&cell.replace(['.', ','], ""));
        } else if let Some((_, places)) = cell.split_once('.').filter(|_| !may_group(cell)) {
            self.has_decimal_point = true;
            self.has_three_places |= places.len() >= 3;
        }
    }

    /// Fails with advice unless the column shows what the cell's point means. A program that writes
    /// `20.5` does not write `9.400` for 9.4.
    pub(crate) fn check(&self, cell: &str) -> Result<(), String> {
        let is_decimal = self.has_three_places || (self.has_decimal_point && !cell.ends_with('0'));
        if !may_group(cell) || (is_decimal && !self.has_grouping) {
            return Ok(());
        }
        let whole = cell.replace('.', "");
        Err(format!(
            "its point may be a decimal one or group thousands, so write {cell}0 or {whole}, or add \
             --decimal-point"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_point_before_three_digits_is_decimal_only_if_its_column_shows_that() {
        for (column, is_read) in [
            (&["9.400"][..], false),
            (&["-9.400", "120", "1.250"], false),
            (&["9.400", "20.5"], false),
            (&["9.412", "20.5", "3,5"], false),
            (&["9.412", "0.125", "1.234.567"], false),
            (&["9.412", "20.5"], true),
            (&["9.400", "0.125"], true),
            (&["9.400", "1.2500"], true),
            (&["1234.567"], true),
            (&["9.40"], true),
        ] {
            let mut points = Points::default();
            for cell in column {
                points.note(cell);
            }
            assert_eq!(points.check(column[0]).is_ok(), is_read, "{column:?}");
        }
    }
}
