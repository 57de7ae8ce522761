//! Finds a storage account and its credentials in the variables that the Azure CLI uses.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use kbake_common::reject;
use kbake_common::transfers::Transfers;
use url::Url;

use super::identity;
use super::shared_key::SharedKey;
use crate::environment::variable;
use crate::net::rest::{Rest, endpoint};

/// A client for the storage account's blob service, and that service's URL.
///
/// If there is a shared access signature, it is the URL's query.
pub(crate) fn blob_service(transfers: &Transfers) -> Result<(Rest, Url)> {
    let fields = fields(&variable(&["AZURE_STORAGE_CONNECTION_STRING"]).unwrap_or_default());
    // If there is a connection string, the single variables are ignored.
    let setting = |field: &str, name: &str| {
        if fields.is_empty() { variable(&[name]) } else { fields.get(field).cloned() }
    };
    let account = setting("accountname", "AZURE_STORAGE_ACCOUNT");
    let suffix = fields.get("endpointsuffix").map_or("core.windows.net", String::as_str);
    let mut url = match (setting("blobendpoint", "AZURE_STORAGE_SERVICE_ENDPOINT"), &account) {
        (Some(url), _) => endpoint(&url, "the storage account's endpoint")?,
        (None, Some(account)) if account.chars().all(|it| it.is_ascii_alphanumeric()) => {
            endpoint(&format!("https://{account}.blob.{suffix}"), "the storage account")?
        }
        _ => reject!("an az:// URL names only the container, and no storage account was given";
            "set AZURE_STORAGE_ACCOUNT to the account's bare name, or set AZURE_STORAGE_CONNECTION_STRING"),
    };

    let signature = setting("sharedaccesssignature", "AZURE_STORAGE_SAS_TOKEN");
    let rest = match (setting("accountkey", "AZURE_STORAGE_KEY"), signature) {
        (Some(key), _) => {
            let (Some(account), Ok(key)) = (account, BASE64_STANDARD.decode(key)) else {
                reject!("the storage account's key is not in base64, or comes without the account's name";
                    "copy both from `az storage account show-connection-string`");
            };
            Rest::unsigned(transfers)?.signed_by(Arc::new(SharedKey { account, key }))
        }
        (None, Some(signature)) => {
            url.set_query(Some(signature.trim_start_matches('?')));
            Rest::unsigned(transfers)?
        }
        (None, None) => identity::client(transfers, "https://storage.azure.com", None)?,
    };
    Ok((rest, url))
}

/// The fields of a connection string, by their names in lower case.
fn fields(text: &str) -> HashMap<String, String> {
    let pairs = text.split(';').filter_map(|field| field.split_once('='));
    pairs.map(|(name, value)| (name.trim().to_lowercase(), value.trim().to_owned())).collect()
}
