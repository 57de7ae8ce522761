//! Who kbake is to Azure: an identity of Microsoft Entra, or the holder of a storage account's key.

mod identity;
mod shared_key;
mod storage_account;

pub(crate) use self::identity::client;
pub(crate) use self::storage_account::StorageAccount;
