//! From the command line to a server that is ready to listen.

use std::net::ToSocketAddrs;
use std::path::Path;

use arc_swap::ArcSwap;
use axum::http::HeaderValue;

use super::allowed::AllowedItems;
use super::learning::{open_state, start_learning};
use super::limits::Limits;
use super::metrics::Metrics;
use super::model::ServedModel;
use super::options::{Options, TOKEN_VARIABLE};
use super::reloading::{watch_allowed, watch_model};
use super::state::{Server, Variant};
use super::watching::FileWatch;
use crate::error::{Error, Result, ensure, invalid};

fn token(Options { host, port, learn, .. }: &Options) -> Result<Option<String>> {
    let token = std::env::var_os(TOKEN_VARIABLE).map(|token| token.to_string_lossy().trim().to_owned());
    ensure!(
        token.as_ref().is_none_or(|token| !token.is_empty() && token.is_ascii()),
        "{TOKEN_VARIABLE} is empty or not ASCII; give it a token, or unset it"
    );
    // A host that has no address is refused when the server listens.
    let is_open =
        || (&**host, *port).to_socket_addrs().into_iter().flatten().any(|at| !at.ip().is_loopback());
    ensure!(
        token.is_some() || learn.is_none() || !is_open(),
        "with --learn on {host}, anyone who reaches the port could teach the model; set {TOKEN_VARIABLE} to guard it"
    );
    Ok(token)
}

/// The file's stem, with only such letters as any header, label and file name can hold.
fn name_of(path: &Path) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "._-".contains(letter);
    path.file_stem().unwrap_or_default().to_string_lossy().replace(|letter| !is_plain(letter), "_")
}

fn names(options: &Options) -> Result<Vec<String>> {
    let names = Vec::from_iter(options.models.iter().map(|path| name_of(path)));
    for (place, name) in names.iter().enumerate() {
        let is_taken = names[..place].iter().any(|other| other.eq_ignore_ascii_case(name));
        ensure!(!is_taken, "two models would both be named '{name}'; rename one of the files");
    }
    Ok(names)
}

/// They sum to 1.
fn shares(Options { models, shares, .. }: &Options) -> Result<Vec<f64>> {
    let shares = shares.clone().unwrap_or_else(|| vec![1.0; models.len()]);
    ensure!(shares.len() == models.len(), "--shares needs a number for each of the {} models", models.len());
    let total: f64 = shares.iter().sum();
    let are_sound = shares.iter().all(|&share| share >= 0.0) && total > 0.0 && total.is_finite();
    ensure!(are_sound, "--shares must be numbers from 0 on, and not all 0, such as 9,1");
    Ok(shares.iter().map(|share| share / total).collect())
}

fn cannot_load(path: &Path) -> impl Fn(Error) -> Error {
    move |error| invalid!("cannot load '{}': {error}", path.display())
}

/// The server lasts as long as the process, so that tasks and threads can borrow it. It comes with lines for the log.
pub fn start(options: &Options, threads: usize) -> Result<(&'static Server, Vec<String>)> {
    let (token, names, shares) = (token(options)?, names(options)?, shares(options)?);
    let files = Vec::from_iter(options.models.iter().map(|path| FileWatch::new(path)));
    let (metrics, counts) = Metrics::new(&names);
    let mut variants = Vec::new();
    for (((path, name), share), counts) in options.models.iter().zip(names).zip(shares).zip(counts) {
        let model = ServedModel::open(path, options.learn.is_some()).map_err(cannot_load(path))?;
        let header = HeaderValue::from_bytes(name.as_bytes()).expect("a name has no control characters");
        let (model, checkpoint) = (ArcSwap::from_pointee(model), Default::default());
        variants.push(Variant { name, header, path: path.clone(), share, model, checkpoint, counts });
    }
    let allowed_file = options.allow.as_deref().map(FileWatch::new);
    let allowed =
        options.allow.as_ref().map(|path| AllowedItems::open(path, &variants[0].model.load().model));
    let allowed = allowed.transpose()?.map(ArcSwap::from_pointee);
    let mut server =
        Server { variants, limits: Limits::of(options, threads), metrics, token, allowed, store: None };
    for variant in server.variants.iter().rev() {
        server.check_fits(variant, &variant.model.load()).map_err(cannot_load(&variant.path))?;
    }
    let state = options.learn.as_ref().map(|folder| open_state(folder, &options.models, &options.learning));
    let queued;
    (server.store, queued) = state.transpose()?.unzip();

    let server: &Server = Box::leak(Box::new(server));
    let mut notes = Vec::new();
    if let Some((store, queued)) = server.store.as_ref().zip(queued) {
        notes = start_learning(server, store, queued, files, threads)?;
    } else {
        for (variant, file) in server.variants.iter().zip(files) {
            std::thread::Builder::new().spawn(move || watch_model(server, variant, file))?;
        }
    }
    if let Some((allowed, file)) = server.allowed.as_ref().zip(allowed_file) {
        notes.push(allowed.load().summary.clone());
        std::thread::Builder::new().spawn(move || watch_allowed(server, allowed, file))?;
    }
    Ok((server, notes))
}
