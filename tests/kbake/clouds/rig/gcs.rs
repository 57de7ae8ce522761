//! A stand-in for Google Cloud Storage's JSON API, with the bucket `releases`.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use serde_json::{Value, json};

use super::server::{Call, Reply, not_found, page, require};
use super::text;

#[derive(Default)]
pub(crate) struct Storage {
    /// Each object's metadata and bytes, by its name.
    pub(crate) objects: BTreeMap<String, (Value, Vec<u8>)>,
    generation: u64,
}

impl Storage {
    pub(super) fn answer(&mut self, call: &mut Call) -> Result<Reply, Reply> {
        let path = call.path.clone();
        let path = Vec::from_iter(path.iter().map(String::as_str));
        let (is_upload, rest) = match &path[..] {
            ["upload", "storage", "v1", "b", "releases", "o"] => (true, &[][..]),
            ["storage", "v1", "b", "releases", "o", rest @ ..] => (false, rest),
            _ => return Err(not_found()),
        };
        match (&*call.request.method, rest) {
            ("POST", []) if is_upload => self.upload(call),
            ("GET", []) => {
                let listed = self
                    .objects
                    .iter()
                    .filter(|(name, _)| name.starts_with(call.query("prefix").unwrap_or_default()));
                let (items, next) =
                    page(listed.map(|(_, it)| it.0.clone()), call.query("pageToken"));
                Ok(Reply::json(&if items.is_empty() {
                    json!({})
                } else {
                    json!({ "items": items, "nextPageToken": next })
                }))
            }
            ("GET", [name]) => {
                let (described, bytes) = self.objects.get(*name).ok_or_else(not_found)?;
                require(
                    call.query("generation").is_none_or(|it| described["generation"] == it),
                    404,
                    "notFound",
                )?;
                Ok(if call.query("alt") == Some("media") {
                    Reply::new(200, bytes.clone())
                } else {
                    Reply::json(described)
                })
            }
            ("DELETE", [name]) => {
                self.objects.remove(*name).map(|_| Reply::new(204, "")).ok_or_else(not_found)
            }
            ("POST", [name, "compose"]) => {
                let sources = call.json["sourceObjects"].as_array().unwrap();
                require((1..=32).contains(&sources.len()), 400, "invalid")?;
                let bytes =
                    sources.iter().map(|it| Some(&*self.objects.get(&text(&it["name"]))?.1));
                let bytes = bytes.collect::<Option<Vec<_>>>().ok_or_else(not_found)?.concat();
                self.guard(name, call)?;
                Ok(self.put(name, call.json["destination"].clone(), bytes))
            }
            _ => Err(not_found()),
        }
    }

    fn upload(&mut self, call: &mut Call) -> Result<Reply, Reply> {
        let boundary = call
            .request
            .header("content-type")
            .strip_prefix("multipart/related; boundary=")
            .unwrap();
        require(call.query("uploadType") == Some("multipart"), 400, "invalid")?;
        let malformed = || Reply::error(400, "invalid");
        let body = call
            .request
            .body
            .strip_suffix(format!("\r\n--{boundary}--\r\n").as_bytes())
            .ok_or_else(malformed)?;
        // The head is a boundary, a header, a blank line and JSON, and then all but the JSON again.
        let lines = Vec::from_iter(body.splitn(8, |byte| *byte == b'\n'));
        let [first, _, b"\r", described, second, _, b"\r", bytes] = lines[..] else {
            return Err(malformed());
        };
        require(first == format!("--{boundary}\r").as_bytes() && first == second, 400, "invalid")?;
        call.json = serde_json::from_slice(described).map_err(|_| malformed())?;
        if call.json["md5Hash"] != BASE64_STANDARD.encode(Md5::digest(bytes)) {
            let error = json!({ "code": 400, "message": "Provided MD5 hash doesn't match", "errors": [{ "reason": "invalid" }] });
            return Err(Reply::new(400, json!({ "error": error }).to_string()));
        }
        let name = text(&call.json["name"]);
        self.guard(&name, call)?;
        Ok(self.put(&name, call.json.clone(), bytes.to_vec()))
    }

    fn guard(&self, name: &str, call: &Call) -> Result<(), Reply> {
        let now = self.objects.get(name).map_or("0".into(), |it| text(&it.0["generation"]));
        require(call.query("ifGenerationMatch").is_none_or(|it| it == now), 412, "conditionNotMet")
    }

    pub(super) fn put(&mut self, name: &str, mut described: Value, bytes: Vec<u8>) -> Reply {
        self.generation += 1;
        let now = jiff::Timestamp::now().to_string();
        for (key, value) in [
            ("name", name.into()),
            ("size", bytes.len().to_string()),
            ("generation", self.generation.to_string()),
            ("timeCreated", now),
        ] {
            described[key] = value.into();
        }
        let reply = Reply::json(&described);
        self.objects.insert(name.to_owned(), (described, bytes));
        reply
    }
}
