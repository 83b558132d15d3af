//! An accessor's options, as they are given, checked and stored.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Error, Result};

/// The identity and options of an accessor. Both are stored with each table and checked at open.
pub trait Configured: Sized + Send + Sync + 'static {
    /// The name that the CLI's `--accessor` takes.
    const NAME: &'static str;
    /// The version of the stored layout. A table written with another is refused.
    const VERSION: u32 = 1;
    /// The options that shape the data, and so cannot change once a table exists.
    const FIXED: &'static [&'static str] = &[];

    /// Builds the accessor, with defaults for whatever `options` leaves out.
    fn from_options(options: &Options) -> Result<Self>;

    /// Every option with its value.
    fn options(&self) -> Options {
        Options::new()
    }

    /// The options that the caller chose. For the rest, an existing table keeps its stored values.
    fn chosen(&self) -> Options {
        self.options()
    }
}

/// Named values. Nested groups are held flat, as in `embed_sgd.rule`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Options(BTreeMap<String, Value>);

impl Options {
    /// No options.
    pub fn new() -> Self {
        Self::default()
    }

    /// The fields of a struct or map.
    pub fn of(fields: &impl Serialize) -> Self {
        // Going through text keeps an `f32` 0.1 from turning into 0.10000000149.
        let fields: Map<String, Value> = serde_json::to_string(fields)
            .and_then(|text| serde_json::from_str(&text))
            .expect("options are a struct or a map with string keys");
        fields.into_iter().fold(Self::new(), |options, (name, value)| options.with(&name, value))
    }

    /// Sets one option, or each member of a group given as an object.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        match value.into() {
            Value::Object(group) => group
                .into_iter()
                .fold(self, |all, (member, value)| all.with(&format!("{name}.{member}"), value)),
            value => {
                self.0.insert(name.to_owned(), value);
                self
            }
        }
    }

    /// These options, overridden by `newer`.
    #[must_use]
    pub fn overlaid(mut self, newer: &Self) -> Self {
        self.0.extend(newer.0.clone());
        self
    }

    /// The value of one option.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    /// Every name and value, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// `defaults` with these options applied. An error names the option that is unknown or wrong.
    pub fn parse<T: Serialize + DeserializeOwned>(&self, defaults: &T) -> Result<T> {
        let mut all = Self::of(defaults);
        for (name, value) in self.iter() {
            choose("option", name, all.0.keys().map(|known| (known.as_str(), ())))?;
            all.0.insert(name.to_owned(), value.clone());
            T::deserialize(all.nested())
                .map_err(|cause| Error::bad_input(format!("option {name}: {cause}")))?;
        }
        T::deserialize(all.nested()).map_err(Error::bad_input)
    }

    fn nested(&self) -> Value {
        let mut root = Value::Object(Map::new());
        for (name, value) in self.iter() {
            *name.split('.').fold(&mut root, |group, part| &mut group[part]) = value.clone();
        }
        root
    }
}

/// The choice called `name`. If there is none, the error suggests the nearest.
pub fn choose<'a, T>(
    what: &str,
    name: &str,
    choices: impl IntoIterator<Item = (&'a str, T)>,
) -> Result<T> {
    let mut names = Vec::new();
    for (known, choice) in choices {
        if known == name {
            return Ok(choice);
        }
        names.push(known);
    }
    let typed = name.to_lowercase();
    let likeness = |known: &str| {
        let member = known.rsplit('.').next().unwrap_or(known);
        let to = |text| strsim::normalized_damerau_levenshtein(&typed, text);
        to(known).max(to(member))
    };
    let hint = match names.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) >= 0.5 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("the choices are {}", names.join(", ")),
        None => "there are none".to_owned(),
    };
    Err(Error::bad_input(format!("unknown {what} `{name}`; {hint}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
    struct Outer {
        width: u32,
        rule: Inner,
    }

    #[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
    struct Inner {
        rate: f32,
    }

    fn refusal(name: &str, value: Value) -> String {
        Options::new().with(name, value).parse(&Outer::default()).unwrap_err().to_string()
    }

    #[test]
    fn a_group_and_a_dotted_name_are_the_same_option() {
        let grouped = Options::new().with("rule", json!({"rate": 0.1}));
        assert_eq!(grouped, Options::new().with("rule.rate", 0.1));
        let parsed = grouped.parse(&Outer::default()).unwrap();
        assert_eq!(parsed, Outer { width: 0, rule: Inner { rate: 0.1 } });
        assert_eq!(Options::of(&parsed).get("rule.rate"), Some(&json!(0.1)));
    }

    #[test]
    fn an_error_names_the_option() {
        assert_eq!(refusal("widht", json!(1)), "unknown option `widht`; did you mean `width`?");
        assert_eq!(refusal("rate", json!(1)), "unknown option `rate`; did you mean `rule.rate`?");
        assert!(refusal("width", json!(-1)).starts_with("option width: invalid value"));
    }
}
