//! Signs a build: its `release.json`, its provenance, and the container images that it has built.

use std::path::Path;

use anyhow::Result;
use futures_util::future::try_join_all;
use kbake_common::digest::Digest;
use kbake_common::progress::Progress;
use kbake_common::setting::Setting;
use kbake_common::{atomic, fail};
use kbake_release::signing::{SigningKey, is_signature_of};

use super::build::Build;
use super::context::Context;
use super::receipt::Receipt;
use super::{provenance, record};
use crate::options::release::RunOptions;

/// The Sigstore bundle with the signature of `release.json`.
pub(crate) const SIGNATURE: &str = "release.json.sigstore.json";
/// The Sigstore bundle with the signed SLSA provenance.
pub(crate) const PROVENANCE: &str = "provenance.sigstore.json";
/// The files that a signed build has beside `release.json`.
pub(crate) const FILES: [&str; 2] = [SIGNATURE, PROVENANCE];

const SIGN_KEY: Setting = Setting::new("sign-key");

/// Opens the signing key if the run needs one, so that a wrong key is found before any job starts.
pub(super) async fn open_key(
    context: &Context,
    options: &RunOptions,
    is_finishing: bool,
) -> Result<Option<SigningKey>> {
    let location = options.sign_key.as_ref().or(context.config.top.sign_key.as_ref());
    let Some(location) = location.filter(|_| is_finishing) else { return Ok(None) };
    match SigningKey::open(location, &context.transfers).await {
        // Only warn, since the machine that plans need not be the one that is trusted to sign.
        Err(error) if options.only_plans() && options.sign_key.is_none() => {
            context.printer.warn(&format!("this machine cannot finish the release: {error:#}"));
            Ok(None)
        }
        key => key.map(Some),
    }
}

/// Signs the build whose `release.json`, notes and lock are in the folder `staged`. Writes the
/// build's [`FILES`] there and in the output folder, no more readable than `readers`.
pub(super) async fn sign(
    build: &Build,
    receipts: &[Receipt],
    staged: &Path,
    readers: u32,
) -> Result<()> {
    let record = fs_err::read(staged.join(record::JSON))?;
    let mut signature = read_stored(build, SIGNATURE).await?;
    let mut provenance = read_stored(build, PROVENANCE).await?;

    if let Some(key) = &build.context.signing_key {
        sign_built_images(build, receipts, key).await?;
        // Keep what still holds, since KMS never gives the same signature twice.
        let public = key.public_key();
        if signature.as_ref().is_none_or(|old| public.verify_file(&record, old).is_err()) {
            signature = Some(key.sign_file(&record).await?.into());
        }
        let digest = Digest::of(&record);
        if provenance.as_ref().is_none_or(|old| public.verify_statement(digest, old).is_err()) {
            let statement = provenance::statement(build, receipts, staged)?;
            provenance = Some(key.sign_statement(&statement).await?.into());
        }
    } else if signature.as_ref().is_some_and(|old| !is_signature_of(&record, old)) {
        fail!("{} is signed, and this run would change its {}", build.folder(), record::JSON;
            "give {SIGN_KEY} to sign it again, or remove its {SIGNATURE} and {PROVENANCE}");
    }

    for (name, bundle) in FILES.into_iter().zip([signature, provenance]) {
        let in_output = build.context.config.top.output.join(name);
        if let Some(bundle) = bundle {
            atomic::write_restricted(&staged.join(name), &bundle, readers)?;
            atomic::write_restricted(&in_output, bundle, readers)?;
        } else if in_output.exists() {
            // It is an earlier build's, and would not fit the release.json beside it.
            fs_err::remove_file(in_output)?;
        }
    }
    Ok(())
}

/// The build's file `name` from the first destination that has it.
async fn read_stored(build: &Build, name: &str) -> Result<Option<Vec<u8>>> {
    let key = format!("{}/{name}", build.folder());
    let copies = try_join_all(build.context.stores.iter().map(|store| store.read(&key))).await?;
    Ok(copies.into_iter().flatten().next())
}

/// Signs hyperkube's images. A mirrored image is someone else's work, and keeps its own signatures.
async fn sign_built_images(build: &Build, receipts: &[Receipt], key: &SigningKey) -> Result<()> {
    let containers = receipts.iter().flat_map(|receipt| &receipt.outputs.containers);
    for image in containers.filter(|image| image.pointer.is_some()) {
        build.context.registries.sign(&image.name.clone().with_digest(image.digest), key).await?;
    }
    Ok(())
}
