//! The messages in one record, by the lines of a `messages` block.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Message, MessageKind};
use crate::layout::{Content, RecordShape, time_in};

impl Message {
    pub(super) fn raw(text: String) -> Self {
        Self { role: "raw".to_owned(), kind: MessageKind::Raw, time: None, text, continues: false, subagent: None }
    }
}

/// `None` if no line knows the record. An unknown element of a list that holds messages is a raw one among them.
pub(super) fn in_record(shape: &RecordShape, record: &Value) -> Option<Vec<Message>> {
    let mut found = Vec::new();
    let mut list = None;
    for (path, content) in &shape.contents {
        path.select(record, &mut |place, value| {
            if let Some((kind, text)) = read(content, value) {
                list = list.or(place.map(|_| path));
                found.push((place, kind, text));
            }
        });
    }
    if found.is_empty() {
        return None;
    }
    if let Some(list) = list {
        let known: BTreeSet<_> = found.iter().map(|(place, ..)| *place).collect();
        list.elements(record, &mut |place, value| {
            found.extend((!known.contains(&place)).then(|| (place, MessageKind::Raw, as_text(value))));
        });
    }
    found.sort_by_key(|(place, ..)| *place);

    let time = shape.time.iter().find_map(|path| path.first(record, time_in));
    let speaker = speaker(shape, record);
    let message = |(_, kind, text)| {
        let role = match kind {
            MessageKind::Text => speaker.as_deref().unwrap_or("unknown"),
            MessageKind::Thinking | MessageKind::Call => "assistant",
            MessageKind::Output => "tool",
            MessageKind::Raw => "raw",
        };
        Message { role: role.to_owned(), kind, time, text, continues: false, subagent: None }
    };
    Some(found.into_iter().map(message).filter(|message| !message.text.is_empty()).collect())
}

/// `None` where the value is not of the line's sort, so that one key may hold text in one record and a list in the next.
fn read(content: &Content, value: &Value) -> Option<(MessageKind, String)> {
    Some(match content {
        Content::Text => (MessageKind::Text, value.as_str()?.to_owned()),
        Content::Thinking => (MessageKind::Thinking, value.as_str()?.to_owned()),
        Content::Output if value.is_array() => return None,
        Content::Output => (MessageKind::Output, as_text(value)),
        Content::Call { name, input } => {
            let input = input.first(value, |input| Some(as_text(input))).unwrap_or_default();
            let name = name.first(value, |name| name.as_str().map(str::to_owned))?;
            (MessageKind::Call, format!("{name} {input}").trim_end().to_owned())
        }
        Content::Skip => (MessageKind::Raw, String::new()),
    })
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn speaker(shape: &RecordShape, record: &Value) -> Option<String> {
    let word = shape.role.iter().find_map(|path| path.first(record, |role| role.as_str().map(str::to_owned)))?;
    Some(shape.role_names.iter().find(|(own, _)| *own == word).map_or(word, |(_, usual)| (*usual).to_owned()))
}
