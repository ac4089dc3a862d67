//! JSON that is small and still reads well in a diff: the outline is indented, and each
//! measurement, finding or other item of a list takes one line.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::Formatter;

/// Values nested deeper than this stay on one line: run, scenarios, scenario, measurements.
const OUTLINE_DEPTH: usize = 4;

/// The value as JSON, with a final newline.
///
/// # Panics
///
/// If the value has no JSON form, such as a map whose keys are not strings.
pub fn to_string(value: &impl Serialize) -> String {
    let mut json = Vec::new();
    let mut serializer = serde_json::Serializer::with_formatter(&mut json, Outline::default());
    value.serialize(&mut serializer).expect("records have a JSON form");
    json.push(b'\n');
    String::from_utf8(json).expect("serde_json writes UTF-8")
}

#[derive(Default)]
struct Outline {
    depth: usize,
    is_empty: bool,
}

impl Outline {
    fn open(&mut self, out: &mut (impl Write + ?Sized), bracket: &[u8]) -> io::Result<()> {
        self.depth += 1;
        self.is_empty = true;
        out.write_all(bracket)
    }

    fn item(&mut self, out: &mut (impl Write + ?Sized), first: bool) -> io::Result<()> {
        self.is_empty = false;
        out.write_all(if first { b"" } else { b"," })?;
        self.break_line(out, self.depth)
    }

    fn close(&mut self, out: &mut (impl Write + ?Sized), bracket: &[u8]) -> io::Result<()> {
        if !std::mem::take(&mut self.is_empty) {
            self.break_line(out, self.depth - 1)?;
        }
        self.depth -= 1;
        out.write_all(bracket)
    }

    fn break_line(&self, out: &mut (impl Write + ?Sized), level: usize) -> io::Result<()> {
        if self.depth > OUTLINE_DEPTH { Ok(()) } else { write!(out, "\n{:1$}", "", 2 * level) }
    }
}

impl Formatter for Outline {
    fn begin_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"[")
    }

    fn begin_array_value<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.item(out, first)
    }

    fn end_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"]")
    }

    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"{")
    }

    fn begin_object_key<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.item(out, first)
    }

    fn begin_object_value<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(if self.depth > OUTLINE_DEPTH { b":" } else { b": " })
    }

    fn end_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"}")
    }

    /// JSON lets DEL and the C1 controls through, but a terminal that shows the file obeys them.
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let mut written = 0;
        for (at, control) in text.char_indices().filter(|(_, c)| c.is_control()) {
            write!(out, "{}\\u{:04x}", &text[written..at], u32::from(control))?;
            written = at + control.len_utf8();
        }
        out.write_all(&text.as_bytes()[written..])
    }
}
