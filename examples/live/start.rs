//! Starting a session, or going on with a saved one.

use quantkiln::{
    Progress,
    data::{LoadOptions, Panel, Zone},
    trading::{Bundle, Live},
};

use crate::{Flags, common::Result, history};

/// The session, with the notices among the flags applied.
pub fn live(flags: &Flags, progress: &Progress) -> Result<Live> {
    let (model, folder) = (Bundle::load(&flags.model), flags.model.display());
    let history = |bundle: &Bundle| -> Result<Option<Panel>> {
        let options = read_options(flags, bundle.zone())?;
        flags
            .history
            .as_ref()
            .map(|path| history::load(path, &options, flags.resample, progress))
            .transpose()
    };
    if !flags.state.exists() {
        let bundle = model?;
        let mut live = match history(&bundle)? {
            Some(history) => Live::warmed_up(&bundle, &history)?,
            None if flags.symbols.is_empty() => Live::new(&bundle, bundle.symbols())?,
            None => Live::new(&bundle, &flags.symbols)?,
        };
        return flags.notices.apply(&mut live, None, progress).map(|()| live);
    }

    let (traded, model) = match Live::saved_bundle(&flags.state)? {
        Some(traded) => (traded, model),
        None => model.map(|model| (model.clone(), Ok(model)))?,
    };
    let mut live = Live::load(&traded, &flags.state)?;
    flags.notices.apply(&mut live, None, progress)?;
    match model {
        Ok(model) if model.is_same_as(&traded) => {}
        model if flags.take_over => {
            let model = model?;
            let next = live.taken_over_by(&model, history(&model)?.as_ref())?;
            progress.note(&format!("The strategy in {folder} takes over the session's positions and equity."));
            return Ok(next);
        }
        Ok(_) => progress.warn(&format!(
            "{folder} now holds another strategy; the session goes on with its own, until --take-over is given"
        )),
        Err(error) => progress.warn(&format!("{error}; the session goes on with its own strategy")),
    }
    if flags.history.is_some() || !flags.symbols.is_empty() {
        progress.note("The saved session goes on, so --history and --symbols are not used.");
    }
    Ok(live)
}

/// Stamps with no offset are in `zone`, unless it could not place them after a change of clocks.
pub fn read_options(flags: &Flags, zone: Option<&Zone>) -> Result<LoadOptions> {
    let zone = zone.filter(|zone| zone.knows_future_changes()).cloned();
    let usual = zone.into_iter().fold(LoadOptions::default(), LoadOptions::with_zone);
    Ok(flags.read.iter().try_fold(usual, |options, own| options.with_setting(own))?)
}
