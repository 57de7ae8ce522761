//! Finds a registry's credentials: from AWS for ECR, and otherwise in Docker's `config.json`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;
use std::{env, io};

use anyhow::{Context, Result, anyhow};
use docker_credential::{CredentialRetrievalError as DockerError, DockerCredential};
use kbake_common::error::{Advise, Report};
use kbake_common::reference::DOCKER_HUB;
use kbake_common::retry::Fault;
use kbake_common::task::blocking;
use kbake_common::text;
use kbake_common::transfers::Transfers;
use tokio::sync::{Mutex, OnceCell};

use super::Secret;
use super::ecr::{Address, Ecr};
use crate::net::quote;

struct Loaded {
    secret: Arc<Secret>,
    renew_at: Option<SystemTime>,
}

pub(crate) struct Login {
    registry: String,
    transfers: Transfers,
    ecr: OnceCell<Result<Arc<Ecr>, Report>>,
    loaded: Mutex<Option<Loaded>>,
    advice: std::sync::Mutex<String>,
}

impl Login {
    pub(crate) fn new(registry: &str, transfers: &Transfers) -> Self {
        let advice =
            format!("{registry} may need credentials: run `docker login {registry}`").into();
        let (ecr, loaded) = Default::default();
        Self { registry: registry.to_owned(), transfers: transfers.clone(), ecr, loaded, advice }
    }

    /// If the registry is ECR: a client for its API, or the reason why none could be made.
    pub(crate) async fn ecr(&self) -> Option<Result<Arc<Ecr>, Report>> {
        let address = Address::parse(&self.registry)?;
        let connect = async || {
            Ecr::connect(address, &self.transfers).await.map(Arc::new).map_err(|e| Report::from(&e))
        };
        Some(self.ecr.get_or_init(connect).await.clone())
    }

    /// The remedy to show if the registry refuses the credentials.
    pub(crate) fn advice(&self) -> String {
        self.advice.lock().expect("no holder panics").clone()
    }

    /// Whether credentials have been loaded, so that requests are not anonymous.
    pub(crate) async fn is_in_use(&self) -> bool {
        self.loaded.lock().await.as_ref().is_some_and(|it| *it.secret != Secret::Anonymous)
    }

    /// The credentials to send. They are loaded again if they have expired or were `refused`.
    pub(crate) async fn secret(&self, refused: Option<&Arc<Secret>>) -> Result<Arc<Secret>, Fault> {
        let mut loaded = self.loaded.lock().await;
        let is_live = |loaded: &&Loaded| {
            loaded.renew_at.is_none_or(|time| SystemTime::now() < time)
                && !refused.is_some_and(|refused| Arc::ptr_eq(refused, &loaded.secret))
        };
        if let Some(live) = loaded.as_ref().filter(is_live) {
            return Ok(live.secret.clone());
        }
        let (secret, renew_at) = self.load().await?;
        Ok(loaded.insert(Loaded { secret: Arc::new(secret), renew_at }).secret.clone())
    }

    async fn load(&self) -> Result<(Secret, Option<SystemTime>), Fault> {
        let advise = |advice| *self.advice.lock().expect("no holder panics") = advice;
        let registry = self.registry.clone();
        // AWS comes first: what `docker login` stored for ECR expires within twelve hours.
        let no_aws = match self.ecr().await {
            Some(Ok(ecr)) => {
                advise(
                    "allow these AWS credentials to pull from and push to the repository".into(),
                );
                let (secret, renew_at) = ecr.token().await?;
                return Ok((secret, Some(renew_at)));
            }
            other => other.and_then(Result::err),
        };
        match (blocking(move || from_docker(&registry)).await?, no_aws) {
            (Secret::Anonymous, Some(report)) => {
                Err(anyhow::Error::from(report).context("cannot log in to ECR").into())
            }
            (Secret::Anonymous, None) => Ok((Secret::Anonymous, None)),
            (secret, _) => {
                advise(format!(
                    "the credentials for {0} are wrong, have expired or lack this permission: \
                     run `docker login {0}`",
                    self.registry
                ));
                Ok((secret, None))
            }
        }
    }
}

fn from_docker(registry: &str) -> Result<Secret> {
    let folder = env::var_os("DOCKER_CONFIG").filter(|folder| !folder.is_empty());
    let folder = folder.map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".docker")));
    let Some(path) = folder.map(|folder| folder.join("config.json")) else {
        return Ok(Secret::Anonymous);
    };
    let bytes = match fs_err::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Secret::Anonymous),
        bytes => bytes?,
    };
    let config = text::decode(&bytes).context("it is not UTF-8 text");
    config.and_then(|config| look_up(&config, registry)).with_context(|| {
        format!("cannot get the credentials for {registry} from {}", path.display())
    })
}

fn look_up(config: &str, registry: &str) -> Result<Secret> {
    if config.trim().is_empty() {
        return Ok(Secret::Anonymous);
    }
    // Parsed here first, since `docker_credential`'s error gives no line.
    let mut config: serde_json::Value = serde_json::from_str(config).hint("correct the JSON")?;
    drop_empty_strings(&mut config);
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
fn drop_empty_strings(value: &mut serde_json::Value) {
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
            assert!(look_up(&config, registry).unwrap() == expected, "{key}");
            assert!(look_up(&config, "r.test").unwrap() == Secret::Anonymous, "{key}");
        }
    }

    #[test]
    fn broken_json_is_placed_and_not_quoted() {
        let error = look_up("{\n\"auths\": hunter2}", "r.test").err().unwrap().to_string();
        assert!(error.contains("line 2") && !error.contains("hunter2"), "{error}");
    }
}
