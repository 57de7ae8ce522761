//! Credentials for Azure: a Microsoft Entra identity, or a storage account's key or signature.

mod identity;
mod shared_key;
mod storage_account;

pub(crate) use self::identity::client;
pub(crate) use self::storage_account::blob_service;
