//! Editing TOML settings, with their comments and their layout kept.

use serde::Serialize;
use toml_edit::ser::ValueSerializer;
use toml_edit::{DocumentMut, Item, Table};

use super::{Entry, InstallAction};

/// The entry is a table of its own, two keys deep.
pub(super) fn edit(text: &str, entry: &Entry, action: InstallAction) -> Result<String, String> {
    let mut document: DocumentMut = text.parse().map_err(|why| format!("it is not TOML: {why}"))?;
    let (outer, name, before) = (entry.keys[0], entry.keys[1], document.to_string());
    if action == InstallAction::Uninstall {
        let servers = document.get_mut(outer).and_then(Item::as_table_like_mut);
        let is_own =
            |command: &Item| entry.is_own_server(command.get("command").and_then(Item::as_str));
        servers
            .filter(|servers| servers.get(name).is_some_and(is_own))
            .and_then(|servers| servers.remove(name));
    } else {
        let mut implied = Table::new();
        implied.set_implicit(true);
        let misfit = || format!("`{outer}.{name}` has an unexpected shape");
        let outer = document.entry(outer).or_insert(implied.into());
        let empty = if outer.is_table() {
            toml_edit::table()
        } else {
            toml_edit::value(toml_edit::InlineTable::new())
        };
        let own = outer.as_table_like_mut().ok_or_else(misfit)?.entry(name).or_insert(empty);
        let own = own.as_table_like_mut().ok_or_else(misfit)?;
        // The user's own fields, such as a timeout, stay.
        for (field, value) in entry.value.as_object().into_iter().flatten() {
            let value = value.serialize(ValueSerializer::new()).map_err(|why| why.to_string())?;
            if own.get(field).is_none_or(|old| old.to_string().trim() != value.to_string()) {
                own.insert(field, value.into());
            }
        }
    }
    // The editor writes every line end as LF.
    Ok(match document.to_string() {
        after if after == before => text.into(),
        after if text.contains("\r\n") => after.replace("\r\n", "\n").replace('\n', "\r\n"),
        after => after,
    })
}
