//! Taking in the new versions of files, until the process ends.

use std::sync::Arc;
use std::thread::sleep;

use arc_swap::ArcSwap;

use super::allowed::AllowedItems;
use super::model::ServedModel;
use super::state::{Server, Variant, log};
use super::watching::{FileWatch, POLL};
use crate::memory::release;

fn swap_in(variant: &Variant, model: ServedModel) {
    let old = variant.model.swap(Arc::new(model));
    // It is freed here, and not by the last request that uses it.
    while Arc::strong_count(&old) > 1 {
        sleep(POLL / 10);
    }
    drop(old);
    release(usize::MAX);
}

/// For a server that does not learn.
pub fn watch_model(server: &Server, variant: &Variant, mut file: FileWatch) {
    loop {
        sleep(POLL);
        let failure = file.take_change(|path| {
            let model = ServedModel::open(path, false)?;
            server.check_fits(variant, &model)?;
            swap_in(variant, model);
            server.note_reload(variant);
            Ok(())
        });
        failure.into_iter().for_each(|error| server.note_failed_reload(variant, &error));
    }
}

pub fn watch_allowed(server: &Server, allowed: &ArcSwap<AllowedItems>, mut file: FileWatch) {
    loop {
        sleep(POLL);
        let failure = file.take_change(|path| {
            allowed.store(AllowedItems::open(path, &server.variants[0].model.load_full().model)?.into());
            log(format_args!("now {}", allowed.load().summary));
            server.metrics.reloads.inc();
            Ok(())
        });
        if let Some(error) = failure {
            log(format_args!("{error}; still {}", allowed.load().summary));
            server.metrics.failed_reloads.inc();
        }
    }
}
