//! Views of results. Nothing here knows how anything was measured.

mod content;
mod document;
pub mod terminal;
