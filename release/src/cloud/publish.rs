//! The order of publishing: one region gets the disk and tries it, the others copy its image, and each is then shared.

use anyhow::Result;
use futures_util::future::join_all;

use super::State;
use super::interface::Target;

/// How one region fared.
pub(super) struct Outcome<'a, T: Target> {
    pub(super) target: &'a T,
    pub(super) ids: T::Ids,
    pub(super) state: Result<State>,
}

/// The image in the region that the others copy from.
type Source<'a, T> = (&'a T, &'a <T as Target>::Image);

/// What [`publish`] would do.
pub(super) async fn plan<T: Target>(targets: &[T]) -> Vec<Outcome<'_, T>> {
    let ranked = ranked(targets).into_iter().enumerate();
    join_all(Vec::from_iter(ranked.map(|(rank, target)| plan_one(target, rank == 0)))).await
}

async fn plan_one<T: Target>(target: &T, is_source: bool) -> Outcome<'_, T> {
    let state = match target.found() {
        Some(image) if is_source && target.lacks_trial(image) => Ok(State::ToUpdate),
        Some(image) if T::is_available(image) => {
            let lacks_any = target.share(image, true).await;
            lacks_any.map(|lacks_any| if lacks_any { State::ToUpdate } else { State::Present })
        }
        Some(_) => Ok(State::ToUpdate),
        None if is_source => Ok(State::ToUpload),
        None => Ok(State::ToCopy),
    };
    Outcome { state, ..withhold(target) }
}

/// A region in which nothing is done.
pub(super) fn withhold<T: Target>(target: &T) -> Outcome<'_, T> {
    let mut ids = T::Ids::default();
    if let Some(image) = target.found() {
        T::note(image, &mut ids);
    }
    Outcome { target, ids, state: Ok(State::Withheld) }
}

/// Publishes to regions that can copy from each other. If the first fails, the next takes its place.
pub(super) async fn publish<T: Target>(targets: &[T]) -> Vec<Outcome<'_, T>> {
    let (mut waiting, mut outcomes) = (ranked(targets).into_iter(), Vec::new());
    while let Some(first) = waiting.next() {
        let mut ids = T::Ids::default();
        match obtain(first, None, &mut ids).await {
            Ok((image, state)) => {
                let state = match try_out(first, &image, state).await {
                    Ok(state) => state,
                    // No other region is to get an image that does not start.
                    failed => {
                        outcomes.push(Outcome { target: first, ids, state: failed });
                        outcomes.extend(waiting.map(withhold));
                        break;
                    }
                };
                let copies = Vec::from_iter(waiting.map(|it| copy_and_share(it, (first, &image))));
                let (state, copies) = tokio::join!(share(first, &image, state), join_all(copies));
                outcomes.push(Outcome { target: first, ids, state });
                outcomes.extend(copies);
                break;
            }
            Err(error) => outcomes.push(Outcome { target: first, ids, state: Err(error) }),
        }
        // No region would do better with a bad disk.
        if first.disk_verified().await.is_err() {
            break;
        }
    }
    outcomes
}

fn ranked<T: Target>(targets: &[T]) -> Vec<&T> {
    let mut ranked = Vec::from_iter(targets);
    ranked.sort_by_cached_key(|target| target.rank());
    ranked
}

async fn copy_and_share<'a, T: Target>(target: &'a T, source: Source<'_, T>) -> Outcome<'a, T> {
    let mut ids = T::Ids::default();
    let state = match obtain(target, Some(source), &mut ids).await {
        Ok((image, state)) => share(target, &image, state).await,
        Err(error) => Err(error),
    };
    Outcome { target, ids, state }
}

/// The region's available image, and how it was had.
async fn obtain<T: Target>(
    target: &T,
    source: Option<Source<'_, T>>,
    ids: &mut T::Ids,
) -> Result<(T::Image, State)> {
    let (image, state) = match (target.found(), source) {
        (Some(image), _) if T::is_available(image) => (image.clone(), State::Present),
        (Some(_), _) => (target.adopt(ids).await?, State::Updated),
        (None, Some((source, image))) => (target.copy(source, image, ids).await?, State::Copied),
        (None, None) => (target.import(ids).await?, State::Uploaded),
    };
    T::note(&image, ids);
    target.disk_verified().await?;
    Ok((image, state))
}

async fn try_out<T: Target>(target: &T, image: &T::Image, state: State) -> Result<State> {
    if !target.lacks_trial(image) {
        return Ok(state);
    }
    target.try_out(image).await?;
    Ok(state.changed())
}

async fn share<T: Target>(target: &T, image: &T::Image, state: State) -> Result<State> {
    let has_changed = target.share(image, false).await?;
    target.sweep(image).await?;
    Ok(if has_changed { state.changed() } else { state })
}
