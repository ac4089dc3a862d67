//! Reports to paste into a forum post or a pull request.

use crate::document::{Block, Document, Entry, Span, Table, Tone};
use crate::terminal::plain;

pub(crate) fn write(document: &Document) -> String {
    let blocks = document.blocks.iter().map(|block| match block {
        Block::Banner(text) => format!("> **{}**\n", escape(text)),
        Block::Heading(text) => format!("### {}\n", escape(text)),
        Block::Lines(lines) => lines.iter().map(span).collect::<Vec<_>>().join("  \n") + "\n",
        Block::Entries(entries) => entries.iter().map(entry).collect(),
        Block::Table(cells) => table(cells),
    });
    blocks.collect::<Vec<String>>().join("\n")
}

fn span(span: &Span) -> String {
    let text = escape(&span.text);
    let is_bold = matches!(span.tone, Tone::Strong | Tone::Bad) && !text.is_empty();
    if is_bold { format!("**{text}**") } else { text }
}

fn entry(entry: &Entry) -> String {
    let mut item = format!("- **{}** {}", escape(&entry.tag.text), escape(&entry.title));
    if !entry.body.is_empty() {
        item += &format!("  \n  {}", escape(&entry.body));
    }
    for (label, text) in &entry.notes {
        item += &format!("\n  - {}: {}", escape(label), escape(text));
    }
    item + "\n"
}

fn table(table: &Table) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let titles = table.columns.iter().map(|column| escape(&column.title));
    let rules = table.columns.iter().map(|column| if column.is_numeric { "--:" } else { "---" });
    let rows = table.rows.iter().map(|row| line(row.iter().map(span).collect()));
    line(titles.collect()) + &line(rules.map(String::from).collect()) + &rows.collect::<String>()
}

/// Keeps text from becoming markup, a link or a mention, with few enough escapes that the source
/// can still be read and searched.
fn escape(text: &str) -> String {
    let text = plain(text);
    let text = text.trim();
    let mut escaped = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + c.len_utf8()..]);
        let is_markup = match c {
            '\\' | '`' | '*' | '[' | ']' | '|' | '~' | '#' | '$' => true,
            '_' => {
                !(before.ends_with(char::is_alphanumeric)
                    && after.starts_with(char::is_alphanumeric))
            }
            '-' | '+' | '=' => before.is_empty(),
            ':' => after.starts_with("//") || before.is_empty(),
            '.' | ')' => {
                let numbers_a_list = !after.starts_with(|next| next != ' ')
                    && before.bytes().all(|digit| digit.is_ascii_digit());
                numbers_a_list || before.ends_with("www")
            }
            _ => false,
        };
        match c {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            // Forums notify whoever is named after an at sign, however it is escaped.
            '@' => escaped += "@&#8203;",
            _ if is_markup => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}
