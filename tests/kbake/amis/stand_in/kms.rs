//! KMS's one call that tells who manages a key.

use serde_json::{Value, json};

use super::cloud::AWS_KEY_ID;
use super::http::{Answer, require};

pub(super) fn answer(action: &str, body: &[u8]) -> Answer {
    require(action == "DescribeKey", "UnknownOperationException", action)?;
    let input: Value = serde_json::from_slice(body).unwrap();
    let key = input["KeyId"].as_str().unwrap();
    let manager = if key.ends_with(AWS_KEY_ID) { "AWS" } else { "CUSTOMER" };
    Ok(json!({ "KeyMetadata": { "KeyId": key, "KeyManager": manager } }).to_string())
}
