//! A report before it has a format.
//!
//! `content` decides what a report says by building one of these, and the terminal, Markdown and
//! HTML writers each lay it out. Every string in it is raw text, perhaps from a stranger's file:
//! making it harmless is the writer's job, done once for each format.

use cuprobe_record::{Severity, Status};

#[derive(Debug, Default)]
pub(crate) struct Document {
    pub(crate) blocks: Vec<Block>,
}

impl Document {
    pub(crate) fn push(&mut self, block: Block) {
        self.blocks.push(block);
    }

    pub(crate) fn heading(&mut self, text: impl Into<String>) {
        self.push(Block::Heading(text.into()));
    }

    pub(crate) fn lines(&mut self, lines: impl IntoIterator<Item = impl Into<Span>>) {
        let lines: Vec<Span> = lines.into_iter().map(Into::into).collect();
        if !lines.is_empty() {
            self.push(Block::Lines(lines));
        }
    }

    pub(crate) fn entries(&mut self, entries: impl IntoIterator<Item = Entry>) {
        let entries: Vec<Entry> = entries.into_iter().collect();
        if !entries.is_empty() {
            self.push(Block::Entries(entries));
        }
    }

    /// Adds a table, without the columns that have nothing in them.
    pub(crate) fn table(&mut self, mut table: Table) {
        for column in (0..table.columns.len()).rev() {
            if table.rows.iter().all(|row| row[column].text.is_empty()) {
                table.columns.remove(column);
                table.rows.iter_mut().for_each(|row| drop(row.remove(column)));
            }
        }
        if !table.columns.is_empty() {
            self.push(Block::Table(table));
        }
    }

    /// Adds a heading and what `fill` puts under it, unless that is nothing.
    pub(crate) fn section(&mut self, heading: impl Into<String>, fill: impl FnOnce(&mut Self)) {
        let mut body = Self::default();
        fill(&mut body);
        if !body.blocks.is_empty() {
            self.heading(heading);
            self.blocks.append(&mut body.blocks);
        }
    }
}

#[derive(Debug)]
pub(crate) enum Block {
    /// A warning that bears on everything below it.
    Banner(String),
    Heading(String),
    /// Sentences that each start a new line.
    Lines(Vec<Span>),
    Entries(Vec<Entry>),
    Table(Table),
}

/// A finding, or anything else that reads like one.
#[derive(Debug, Default)]
pub(crate) struct Entry {
    /// One word in the margin, such as `hazard`.
    pub(crate) tag: Span,
    /// What it is about. People search for this, so it is never broken across lines.
    pub(crate) title: String,
    pub(crate) body: String,
    /// Labelled lines under the body, such as `cause` and `fix`.
    pub(crate) notes: Vec<(String, String)>,
}

impl Entry {
    pub(crate) fn new(tag: impl Into<Span>, title: impl Into<String>, body: &str) -> Self {
        Self { tag: tag.into(), title: title.into(), body: body.to_owned(), notes: Vec::new() }
    }

    /// Adds a labelled line, unless there is nothing to say.
    pub(crate) fn note(&mut self, label: &str, text: &str) {
        if !text.is_empty() {
            self.notes.push((label.to_owned(), text.to_owned()));
        }
    }
}

#[derive(Debug)]
pub(crate) struct Table {
    pub(crate) columns: Vec<Column>,
    pub(crate) rows: Vec<Vec<Span>>,
}

#[derive(Debug)]
pub(crate) struct Column {
    pub(crate) title: String,
    pub(crate) is_numeric: bool,
}

impl Column {
    pub(crate) fn text(title: &str) -> Self {
        Self { title: title.to_owned(), is_numeric: false }
    }

    pub(crate) fn numeric(title: &str) -> Self {
        Self { title: title.to_owned(), is_numeric: true }
    }
}

/// Text in one tone.
#[derive(Clone, Debug, Default)]
pub(crate) struct Span {
    pub(crate) text: String,
    pub(crate) tone: Tone,
}

impl From<String> for Span {
    fn from(text: String) -> Self {
        Tone::Plain.says(text)
    }
}

impl From<&str> for Span {
    fn from(text: &str) -> Self {
        Tone::Plain.says(text)
    }
}

impl From<Severity> for Span {
    fn from(severity: Severity) -> Self {
        Tone::from(severity).says(severity.to_string())
    }
}

impl From<Status> for Span {
    fn from(status: Status) -> Self {
        let tone = if status.is_failure() { Tone::Bad } else { Tone::Quiet };
        tone.says(status.to_string())
    }
}

/// What colour would say. The words always say it too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Tone {
    #[default]
    Plain,
    Strong,
    Quiet,
    Good,
    Info,
    Warning,
    Bad,
}

impl Tone {
    pub(crate) fn says(self, text: impl Into<String>) -> Span {
        Span { text: text.into(), tone: self }
    }
}

impl From<Severity> for Tone {
    fn from(severity: Severity) -> Self {
        match severity {
            Severity::Ok => Self::Good,
            Severity::Note => Self::Info,
            Severity::Hazard => Self::Warning,
            Severity::Fault => Self::Bad,
        }
    }
}
