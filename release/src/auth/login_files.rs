//! The files in which `docker login` and `podman login` keep credentials. Both use one format.

use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result, anyhow};
use docker_credential::{CredentialRetrievalError as DockerError, DockerCredential};
use kbake_common::error::Advise;
use kbake_common::reference::DOCKER_HUB;
use kbake_common::text;
use serde_json::Value;

use super::Secret;
use crate::net::quote;

/// The files, in order of precedence. Podman's are those that containers-auth.json(5) lists.
fn files() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let or_in_home = |name, folder| variable(name).or_else(|| Some(env::home_dir()?.join(folder)));
    let files = [
        variable("REGISTRY_AUTH_FILE"),
        or_in_home("DOCKER_CONFIG", ".docker").map(|folder| folder.join("config.json")),
        variable("XDG_RUNTIME_DIR").map(|folder| folder.join("containers/auth.json")),
        or_in_home("XDG_CONFIG_HOME", ".config").map(|folder| folder.join("containers/auth.json")),
    ];
    files.into_iter().flatten().collect()
}

/// Each `HOST/PATH` that has a login of its own, as after `podman login quay.io/team`.
///
/// A file that cannot be read is passed over here, and reported by [`find`] if a login is needed.
pub(crate) fn paths_with_logins() -> Vec<String> {
    let configs = Vec::from_iter(files().iter().filter_map(|path| read(path).ok()?));
    configs.iter().flat_map(keys).filter(|key| key.contains('/')).cloned().collect()
}

/// The login for `scope`, which is a registry or one of [`paths_with_logins`].
pub(super) fn find(scope: &str) -> Result<Secret> {
    let failed =
        |path: &Path| format!("cannot get the credentials for {scope} from {}", path.display());
    let mut below_registry = None;
    for path in files() {
        let Some(config) = read(&path).with_context(|| failed(&path))? else { continue };
        if scope.contains('/') && keys(&config).all(|key| key != scope) {
            continue;
        }
        let secret = look_up(&config, scope).with_context(|| failed(&path))?;
        if secret != Secret::Anonymous {
            return Ok(secret);
        }
        let key = keys(&config).find(|key| key.starts_with(&format!("{scope}/"))).cloned();
        if let Some(key) = key.filter(|_| below_registry.is_none() && path.ends_with("config.json"))
        {
            below_registry = Some(look_up(&config, &key).with_context(|| failed(&path))?);
        }
    }
    // Docker ignores the path of a key, so `HOST/v2/` in its file is a login for the whole registry.
    Ok(below_registry.unwrap_or(Secret::Anonymous))
}

fn keys(config: &Value) -> impl Iterator<Item = &String> {
    config["auths"].as_object().into_iter().flat_map(|auths| auths.keys())
}

fn read(path: &Path) -> Result<Option<Value>> {
    let bytes = match fs_err::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        // After `su`, the variable still names the runtime folder of another user.
        Err(_)
            if path
                .parent()
                .is_some_and(|folder| folder.ends_with("containers") && !folder.exists()) =>
        {
            return Ok(None);
        }
        bytes => bytes?,
    };
    let text = text::decode(&bytes).context("it is not UTF-8 text")?;
    if text.trim().is_empty() { Ok(None) } else { parse(&text).map(Some) }
}

/// Parses a file before `docker_credential` does, whose error gives no line.
fn parse(text: &str) -> Result<Value> {
    let mut config = serde_json::from_str(text).hint("correct the JSON")?;
    drop_empty_strings(&mut config);
    Ok(config)
}

fn look_up(config: &Value, registry: &str) -> Result<Secret> {
    // `docker login` stores Docker Hub's credentials under the address of its old v1 API.
    let server = if registry == DOCKER_HUB { "https://index.docker.io/v1/" } else { registry };
    let find = |server| {
        docker_credential::get_credential_from_reader(config.to_string().as_bytes(), server)
    };
    let found = match find(server) {
        Err(DockerError::NoCredentialConfigured) => find(registry),
        found => found,
    };
    let error = match found {
        Ok(DockerCredential::IdentityToken(token)) => return Ok(Secret::RefreshToken(token)),
        Ok(DockerCredential::UsernamePassword(user, password)) if !password.is_empty() => {
            return Ok(Secret::Password { user, password });
        }
        Ok(_) | Err(DockerError::NoCredentialConfigured) => return Ok(Secret::Anonymous),
        Err(DockerError::HelperFailure { stdout, .. })
            if stdout.contains("credentials not found") =>
        {
            return Ok(Secret::Anonymous);
        }
        // The helper's standard output is not shown, since it can hold the secret.
        Err(DockerError::HelperFailure { helper, stderr, .. }) => {
            anyhow!("{helper} failed: {}", quote(&stderr, None))
                .hint(format!("try `echo {server} | {helper} get`"))
        }
        Err(DockerError::HelperCommunicationError) => anyhow!("its credential helper does not run")
            .hint("put docker-credential-NAME on PATH, for the NAME in credHelpers or credsStore"),
        Err(error) => anyhow::Error::from(error).hint(format!("run `docker login {registry}`")),
    };
    Err(error)
}

/// Docker takes `"auth": ""` and `"credsStore": ""` as not set, and writes them too.
fn drop_empty_strings(value: &mut Value) {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|_, field| field != "");
        fields.values_mut().for_each(drop_empty_strings);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_found_under_each_of_their_spellings() {
        let expected = Secret::Password { user: "me".into(), password: "a:b".into() };
        for (key, registry) in [
            ("https://index.docker.io/v1/", "docker.io"),
            ("docker.io", "docker.io"),
            ("https://r.test:5000/v2/", "r.test:5000"),
        ] {
            let entry = r#"{"auth":"bWU6YTpi","identitytoken":""}"#;
            let config = format!(r#"{{"auths":{{"{key}":{entry}}},"credsStore":""}}"#);
            assert!(look_up(&parse(&config).unwrap(), registry).unwrap() == expected, "{key}");
            assert!(
                look_up(&parse(&config).unwrap(), "r.test").unwrap() == Secret::Anonymous,
                "{key}"
            );
        }
    }

    #[test]
    fn broken_json_is_placed_and_not_quoted() {
        let error = parse("{\n\"auths\": hunter2}").err().unwrap().to_string();
        assert!(error.contains("line 2") && !error.contains("hunter2"), "{error}");
    }
}
