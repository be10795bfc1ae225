//! Editing JSON settings, with their comments and their layout kept.

use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstRootNode};
use serde_json::Value;

use super::{Entry, InstallAction};
use crate::settings::DIALECT;

pub(super) fn edit(text: &str, entries: &[Entry], action: InstallAction) -> Result<String, String> {
    let root =
        CstRootNode::parse(text, &DIALECT).map_err(|why| format!("it is not JSON: {why}"))?;
    match action {
        InstallAction::Install => {
            let top = root.object_value_or_create().ok_or("it is not a JSON object")?;
            for entry in entries {
                let misfit = || {
                    format!(
                        "`{}`, or `{}` in it, has an unexpected shape",
                        entry.keys[0], entry.keys[1]
                    )
                };
                add(&top, entry).ok_or_else(misfit)?;
            }
        }
        InstallAction::Uninstall => {
            let top = root.object_value();
            if let Some(top) = &top {
                for entry in entries {
                    remove(top, &entry.keys, entry);
                }
            }
        }
    }
    Ok(root.to_string())
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => CstInputValue::Object(
            fields.iter().map(|(key, field)| (key.clone(), input(field))).collect(),
        ),
    }
}

fn add(top: &CstObject, entry: &Entry) -> Option<()> {
    let (last, above) = entry.keys.split_last()?;
    let object =
        above.iter().try_fold(top.clone(), |object, key| object.object_value_or_create(key))?;
    let is_current = |node: &CstNode| node.to_serde_value().as_ref() == Some(&entry.value);
    if !entry.is_item {
        // The user's own fields, such as variables, stay.
        let server = object.object_value_or_create(last)?;
        for (name, value) in entry.value.as_object()? {
            match server.get(name) {
                Some(old) if old.to_serde_value().as_ref() == Some(value) => {}
                Some(old) => old.set_value(input(value)),
                None => _ = server.append(name, input(value)),
            }
        }
        return Some(());
    }
    let list = object.array_value_or_create(last)?;
    if !list.elements().iter().any(is_current) {
        // Codex trusts a hook by its place in the list, so none of the others may move.
        let place = remove_items(&list, entry).unwrap_or(list.elements().len());
        list.insert(place, input(&entry.value));
    }
    Some(())
}

/// Returns where the first one stood. A group stays if a user has put a hook of their own into it.
fn remove_items(list: &CstArray, entry: &Entry) -> Option<usize> {
    let mut first = None;
    for (at, item) in list.elements().into_iter().enumerate() {
        let hooks = item.as_object().and_then(|group| group.array_value("hooks"));
        let (own, others): (Vec<_>, Vec<_>) = (hooks.iter().flat_map(CstArray::elements))
            .partition(|hook| hook.to_serde_value().is_some_and(|hook| entry.wrote(&hook)));
        if item.to_serde_value().as_ref() == Some(&entry.value)
            || (others.is_empty() && !own.is_empty())
        {
            first.get_or_insert(at);
            item.remove();
        } else {
            own.into_iter().for_each(CstNode::remove);
        }
    }
    first
}

/// Removes an entry, and whatever that leaves empty. Returns `None` if the entry was not there.
fn remove(object: &CstObject, keys: &[&str], entry: &Entry) -> Option<()> {
    let (key, below) = keys.split_first()?;
    let property = object.get(key)?;
    if !below.is_empty() {
        remove(&property.object_value()?, below, entry)?;
    } else if entry.is_item {
        remove_items(&property.array_value()?, entry)?;
    } else {
        entry
            .is_own_server(property.to_serde_value()?["command"].as_str())
            .then(|| property.remove())?;
        return Some(());
    }
    let is_bare =
        |node: CstNode| node.to_string().trim_matches(['{', '}', '[', ']']).trim().is_empty();
    if property.value().is_some_and(is_bare) {
        property.remove();
    }
    Some(())
}
