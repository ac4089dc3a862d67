//! The generator of docs/result.schema.json, and the check that the file is current.

use std::path::Path;
use std::{env, fs};

#[test]
fn the_published_schema_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/result.schema.json");
    let schema = schemars::schema_for!(crate::Run);
    let generated = serde_json::to_string_pretty(&schema).unwrap() + "\n";
    if env::var_os("UPDATE_GENERATED").is_some_and(|value| value == "1") {
        fs::write(&path, &generated).unwrap();
    }
    let published = fs::read_to_string(&path).unwrap_or_default().replace("\r\n", "\n");
    assert!(
        published == generated,
        "docs/result.schema.json is stale. Run `UPDATE_GENERATED=1 cargo test -p cuprobe-record`"
    );
}
