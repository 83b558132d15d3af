//! Tables of any accessor and either kind, with their types taken off.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use emberkv_api::Accessor;

use super::keys::Input;
use super::printer::Printer;
use crate::{
    Error, Export, Exported, Import, Imported, Options, Result, RowAccessor, RowTable, Table,
};

/// A key as it was typed, and whether that is base64.
pub(super) struct Key<'a>(pub &'a OsString, pub bool);

impl Key<'_> {
    pub fn bytes(&self) -> Result<Vec<u8>> {
        let refuse = |cause| Error::bad_input(format!("key {:?} is not base64: {cause}", self.0));
        if self.1 {
            BASE64_STANDARD.decode(self.0.as_bytes()).map_err(refuse)
        } else {
            Ok(self.0.as_bytes().to_vec())
        }
    }

    /// A negative key is the same 64 bits as an unsigned one.
    fn number(&self) -> Result<u64> {
        let text = self.0.to_string_lossy();
        let number = text.parse().or_else(|_| text.parse().map(i64::cast_unsigned));
        number.map_err(|_| Error::bad_input(format!("key {text:?} is not a 64-bit integer")))
    }
}

pub(super) trait AnyTable {
    /// Prints the keys that have values, and returns which of them did.
    fn get(&self, keys: &[Key<'_>], out: &mut Printer) -> Result<Vec<bool>>;
    fn scan(&self, prefix: &Key<'_>, limit: usize, out: &mut Printer) -> Result<()>;
    /// Returns the bytes that it read.
    fn put(&self, key: &Key<'_>, value: &Input) -> Result<u64>;
    /// Returns how many of the keys had a value.
    fn delete(&self, keys: &[Key<'_>]) -> Result<usize>;
    fn alter(&self, options: &Options) -> Result<()>;
    fn import_from(&self, import: Import<'_>) -> Result<Imported>;
    fn export_to(&self, export: Export<'_>) -> Result<Exported>;
}

/// The calls that every kind of table has under the same names, on the table that `$table` gives.
macro_rules! shared_calls {
    ($table:expr) => {
        fn alter(&self, options: &Options) -> Result<()> {
            $table(self).alter(options)
        }

        fn import_from(&self, import: Import<'_>) -> Result<Imported> {
            $table(self).import_from(import)
        }

        fn export_to(&self, export: Export<'_>) -> Result<Exported> {
            $table(self).export_to(export)
        }
    };
}
#[cfg(feature = "matrix")]
pub(super) use shared_calls;

impl<A: RowAccessor> AnyTable for RowTable<A> {
    shared_calls!(std::convert::identity);

    fn get(&self, keys: &[Key<'_>], out: &mut Printer) -> Result<Vec<bool>> {
        out.check_plain()?;
        let (keys, fields) =
            (keys.iter().map(Key::number).collect::<Result<Vec<_>>>()?, self.accessor()?.fields());
        let print = |(key, row): (&u64, Option<Vec<f32>>)| {
            Ok(row.map(|row| out.row(*key, &row, &fields)).transpose()?.is_some())
        };
        keys.iter().zip(self.get_rows(&keys)?).map(print).collect()
    }

    fn scan(&self, prefix: &Key<'_>, limit: usize, out: &mut Printer) -> Result<()> {
        let (prefix, fields) = (prefix.bytes()?, self.accessor()?.fields());
        let matches =
            |key: u64| prefix.is_empty() || key.to_string().as_bytes().starts_with(&prefix);
        let mut rows = self
            .scan()?
            .filter(|row| row.as_ref().map_or(true, |(key, _)| matches(*key)))
            .take(limit);
        rows.try_for_each(|row| row.and_then(|(key, row)| out.row(key, &row, &fields)))
    }

    fn put(&self, _: &Key<'_>, _: &Input) -> Result<u64> {
        Err(Error::bad_input(format!(
            "a {} table has rows, which come from `train` or `import`",
            A::NAME
        )))
    }

    fn delete(&self, keys: &[Key<'_>]) -> Result<usize> {
        self.delete(&keys.iter().map(Key::number).collect::<Result<Vec<_>>>()?)
    }
}

impl<A: Accessor> AnyTable for Table<A> {
    shared_calls!(std::convert::identity);

    fn get(&self, keys: &[Key<'_>], out: &mut Printer) -> Result<Vec<bool>> {
        out.check_plain()?;
        let accessor = self.accessor()?;
        let print = |key: &Key<'_>| {
            let key = key.bytes()?;
            let Some(value) = self.get_bytes(&accessor, &key)? else { return Ok(false) };
            if keys.len() == 1 && out.takes_raw_bytes() {
                out.with(|out| out.write_all(&value))?;
            } else {
                out.value(&key, &value)?;
            }
            Ok(true)
        };
        keys.iter().map(print).collect()
    }

    fn scan(&self, prefix: &Key<'_>, limit: usize, out: &mut Printer) -> Result<()> {
        let mut scan = self.prefix(prefix.bytes()?)?;
        let mut items = std::iter::from_fn(|| scan.next_item()).take(limit);
        items.try_for_each(|item| item.and_then(|item| out.value(item.key(), &item.value()?)))
    }

    fn put(&self, key: &Key<'_>, value: &Input) -> Result<u64> {
        let bytes = value.bytes()?.into();
        self.put_bytes(&key.bytes()?, &bytes).map(|()| bytes.len() as u64)
    }

    fn delete(&self, keys: &[Key<'_>]) -> Result<usize> {
        let keys: std::collections::BTreeSet<_> =
            keys.iter().map(Key::bytes).collect::<Result<_>>()?;
        let (mut batch, mut existed) = (self.batch()?, 0);
        for key in &keys {
            batch.delete(key)?;
            existed += self.range::<&Vec<u8>>(key..=key)?.keys().count();
        }
        batch.apply().map(|()| existed)
    }
}
