//! A result from a real H100, as the first version wrote it. Every later version must open it
//! whole, so format-1.json is never edited or replaced.

use serde_json::Value;

const FROZEN: &[u8] = include_bytes!("format-1.json");

/// The reader ignores fields that it does not know, so merely opening would hide a renamed one.
fn assert_kept(original: &Value, kept: &Value, path: &str) {
    match original {
        Value::Object(fields) => {
            for (name, value) in fields {
                assert_kept(value, &kept[name], &format!("{path}.{name}"));
            }
        }
        Value::Array(items) => {
            assert_eq!(kept.as_array().map(Vec::len), Some(items.len()), "{path}");
            for (index, item) in items.iter().enumerate() {
                assert_kept(item, &kept[index], &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(kept, original, "{path}"),
    }
}

#[test]
fn the_first_real_result_opens_whole() {
    let run = cuprobe_record::parse(FROZEN).unwrap();
    assert!(!run.simulated && run.scenarios.len() > 20);
    let original = serde_json::from_slice(FROZEN).unwrap();
    assert_kept(&original, &serde_json::to_value(run).unwrap(), "run");
}
