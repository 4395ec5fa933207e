//! The program's own functions. They belong to the session, and to no database.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::settings::is_job_parameter;
use super::{Catalog, missing, taken};
use crate::error::{Error, Result};
use crate::expr::user::UserFunction;
use crate::sql::ast::{CreateMode, Name, ObjectKind, ObjectName, Property};

/// The settings with which a Python function is loaded.
pub(super) type PythonSettings = BTreeMap<String, String>;

pub(crate) type Loader = dyn Fn(&str, &PythonSettings) -> Result<UserFunction> + Send + Sync;

pub(super) fn key(name: &ObjectName) -> String {
    name.parts.last().map(|name| name.to_uppercase()).unwrap_or_default()
}

impl Catalog {
    pub fn register(&mut self, name: &str, function: UserFunction) {
        let function = Arc::new(function);
        self.functions.insert(name.to_uppercase(), Arc::clone(&function));
        self.registered.insert(name.to_owned(), function);
    }

    /// By its name in upper case.
    pub fn function(&self, name: &str) -> Option<&UserFunction> {
        self.functions.get(name).map(|function| &**function)
    }

    pub fn function_names(&self) -> impl Iterator<Item = &str> {
        self.functions.keys().map(String::as_str)
    }

    /// Registers the function of a Python module under its identifier, unless that has been done.
    pub(super) fn load_python(&mut self, identifier: &str, settings: PythonSettings) -> Result<()> {
        if self.registered.contains_key(identifier) {
            return Ok(());
        }
        let Some(load) = &self.python else {
            return Err(Error::sql("this program cannot load functions written in Python")
                .help("the Python package installs a `plimsoll` command that can: run `pip install ./python` in plimsoll's repository"));
        };
        if self.confinement.as_ref().is_some_and(|confinement| !confinement.allows_code) {
            return Err(Error::sql("clients may not load code")
                .help("the operator can create the function in the server's INIT.sql, or start it with --allow-code"));
        }
        let function = Arc::new(load(identifier, &settings)?);
        self.registered.insert(identifier.to_owned(), function);
        self.loaded_with.insert(identifier.to_owned(), settings);
        Ok(())
    }

    /// A function reads the job's parameters when it is loaded, and would silently miss a later one.
    pub(super) fn check_not_too_late(
        &self,
        Property { key, value, span }: &Property,
    ) -> Result<()> {
        for (identifier, settings) in &self.loaded_with {
            if is_job_parameter(key) && settings.get(key) != Some(value) {
                return Err(Error::sql(format!(
                    "the function '{identifier}' has been loaded without this value"
                ))
                .at(span)
                .help("set it before CREATE FUNCTION .. LANGUAGE PYTHON"));
            }
        }
        Ok(())
    }

    pub(super) fn create_function(
        &mut self,
        name: &ObjectName,
        mode: CreateMode,
        identifier: &Name,
    ) -> Result<()> {
        let Some(function) = self.registered.get(&identifier.text) else {
            let message = format!(
                "no function is registered as '{}', and functions written in Java or Scala cannot be loaded",
                identifier.text
            );
            return Err(Error::sql(message)
                .at(&identifier.span)
                .suggest(&identifier.text, self.registered.keys())
                .help("write it in Python and add LANGUAGE PYTHON, or in Rust and give it to `Session::register_function`")
                .help("SHOW FUNCTIONS lists those that are built in"));
        };
        match self.functions.get(&key(name)) {
            Some(_) if mode == CreateMode::IfNotExists => {}
            Some(other) if mode == CreateMode::Create && !Arc::ptr_eq(other, function) => {
                return Err(taken(ObjectKind::Function, name));
            }
            _ => _ = self.functions.insert(key(name), Arc::clone(function)),
        }
        Ok(())
    }

    pub(super) fn drop_function(&mut self, name: &ObjectName) -> Result<()> {
        self.functions
            .remove(&key(name))
            .map(drop)
            .ok_or_else(|| missing("user-defined function", name))
    }
}
