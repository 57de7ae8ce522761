//! Lists and dicts that a template can change, as in `{% do vars.update(..) %}`.
//!
//! minijinja's own cannot change, and it has no hook for literals. So every `{% set %}` is
//! rewritten to pass its value through a filter that swaps them for ours. That filter also
//! stops a value that nests ever deeper.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use indexmap::IndexMap;
use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::filters::invalid;
use super::rewrite::{ASSIGNED, PASSED};
use crate::yaml::MAX_DEPTH;

pub(super) fn install(environment: &mut Environment<'_>) {
    // Adding lists costs minijinja no fuel, so a macro could double one at each call.
    environment.add_function(PASSED, |state: &State<'_, '_>, arguments: Value| {
        let lists = arguments.try_iter()?.filter(|argument| argument.as_object().is_some());
        state.consume_fuel(lists.filter_map(|list| list.len()).sum::<usize>() as u64 / 16)
    });
    environment.add_filter(ASSIGNED, |state: &State<'_, '_>, value: Value| {
        weigh(state, &value, 0).map(|()| thaw(value))
    });
}

/// Swaps the plain lists and dicts in `value` for ones that can change.
pub(super) fn thaw(value: Value) -> Value {
    if let Some(items) = value.downcast_object_ref::<Vec<Value>>() {
        Value::from_object(List(Mutex::new(items.iter().cloned().map(thaw).collect())))
    } else if let Some(entries) = value.downcast_object_ref::<IndexMap<Value, Value>>() {
        let entries = entries.iter().map(|(key, value)| (key.clone(), thaw(value.clone())));
        Value::from_object(Dict(Mutex::new(entries.collect())))
    } else if value.kind() == ValueKind::Iterable
        && let Ok(items) = value.try_iter()
    {
        // The sum of two lists is lazy, and Python's is a list.
        Value::from_object(List(Mutex::new(items.map(thaw).collect())))
    } else {
        value
    }
}

/// Charges the template for the size of a value that it keeps, and refuses one that holds itself.
fn weigh(state: &State<'_, '_>, value: &Value, depth: usize) -> Result<(), Error> {
    if depth > MAX_DEPTH {
        return Err(invalid(format!(
            "a value holds itself, or passes the limit of {MAX_DEPTH} levels"
        )));
    }
    state.consume_fuel(1)?;
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter()?.try_for_each(|item| weigh(state, &item, depth + 1))
        }
        ValueKind::Map => {
            value.try_iter()?.try_for_each(|key| weigh(state, &value.get_item(&key)?, depth + 1))
        }
        _ => Ok(()),
    }
}

/// Runs a method that may store its arguments. They are weighed after, when a cycle has closed.
fn storing(
    state: &State<'_, '_>,
    arguments: &[Value],
    method: impl FnOnce(Vec<Value>) -> Result<Value, Error>,
) -> Result<Value, Error> {
    let weigh_all = |values: &[Value]| values.iter().try_for_each(|value| weigh(state, value, 0));
    weigh_all(arguments)?;
    let result = method(arguments.iter().cloned().map(thaw).collect())?;
    weigh_all(arguments).map(|()| result)
}

fn lock<T>(cell: &Mutex<T>) -> MutexGuard<'_, T> {
    cell.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Debug)]
struct Dict(Mutex<IndexMap<Value, Value>>);

impl Object for Dict {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        lock(&self.0).get(key).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(lock(&self.0).keys().cloned().collect())
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        method: &str,
        arguments: &[Value],
    ) -> Result<Value, Error> {
        if !matches!(method, "update" | "setdefault" | "pop") {
            return Err(ErrorKind::UnknownMethod.into());
        }
        storing(state, arguments, |arguments| match (method, &arguments[..]) {
            ("update", others) => {
                for other in others {
                    for key in other.try_iter()? {
                        let value = other.get_item(&key)?;
                        lock(&self.0).insert(key, value);
                    }
                }
                Ok(().into())
            }
            ("setdefault", [key, default]) if key.as_object().is_none() => {
                Ok(lock(&self.0).entry(key.clone()).or_insert(default.clone()).clone())
            }
            ("pop", [key, default @ ..]) if key.as_object().is_none() => {
                let popped = lock(&self.0).shift_remove(key).or(default.first().cloned());
                popped.ok_or_else(|| invalid(format!("there is no key {key} to pop")))
            }
            _ => Err(invalid(format!("wrong arguments for {method}"))),
        })
    }
}

#[derive(Debug)]
struct List(Mutex<Vec<Value>>);

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, index: &Value) -> Option<Value> {
        lock(&self.0).get(index.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(lock(&self.0).len())
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        method: &str,
        arguments: &[Value],
    ) -> Result<Value, Error> {
        if !matches!(method, "append" | "extend" | "insert" | "pop") {
            return Err(ErrorKind::UnknownMethod.into());
        }
        storing(state, arguments, |arguments| {
            let length = lock(&self.0).len() as i64;
            let index = |given: &Value| {
                given.as_i64().map(|index| if index < 0 { index + length } else { index })
            };
            let wrong = || invalid(format!("wrong arguments for {method}"));
            match (method, &arguments[..]) {
                ("append", [item]) => lock(&self.0).push(item.clone()),
                ("extend", [items]) => {
                    let items: Vec<_> = items.try_iter()?.collect();
                    lock(&self.0).extend(items);
                }
                ("insert", [at, item]) => lock(&self.0)
                    .insert(index(at).ok_or_else(wrong)?.clamp(0, length) as usize, item.clone()),
                ("pop", at) => {
                    let at = at
                        .first()
                        .map_or(Some(length - 1), index)
                        .filter(|at| (0..length).contains(at));
                    return Ok(lock(&self.0).remove(at.ok_or_else(wrong)? as usize));
                }
                _ => return Err(wrong()),
            }
            Ok(().into())
        })
    }
}
