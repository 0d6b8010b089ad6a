//! How one model reads events, which are JSON objects.

use serde_json::value::RawValue;

use super::clock::EventClock;
use crate::data::key::as_whole;
use crate::data::{Column, Key, Scalar, Table, Value, arrays};
use crate::error::{Result, ensure, invalid, shortened};
use crate::model::{Model, UpdateColumns};
use crate::recommend::{Ids, Recommender};
use crate::runtime::Job;
use crate::server::ids::{Notation, written_classes};
use crate::server::json::{self, Object};
use crate::server::rows::ColumnNames;

/// A recommender's column of users or of items.
pub struct IdColumn {
    pub name: String,
    pub notation: Notation,
}

impl IdColumn {
    /// None if the row has no id there.
    pub fn key(&self, row: &Object) -> Option<Key> {
        json::key(&self.notation.read(row.get(&self.name)?).ok()?)
    }
}

pub struct EventFormat {
    columns: ColumnNames,
    roles: UpdateColumns,
    /// The field by which an event counts once.
    pub id: &'static str,
    /// A recommender's users and items.
    pub ids: Option<[IdColumn; 2]>,
    session: Option<String>,
    pub clock: Option<EventClock>,
    /// As JSON, with their keys.
    classes: Vec<(Box<RawValue>, Key)>,
    are_no_and_yes: bool,
}

/// Refuses new ids that would change the type of the model's own, and so how they are written in answers.
fn check_type(known: &Ids, new: &Column) -> Result<()> {
    let kind = known.values.data_type();
    let keys = new.keys(0..new.rows())?;
    let fits = |row: usize| {
        let cast = || arrays::keys(&arrays::cast(&new.take(&[row as u32])?, kind)?);
        let is_whole = kind.is_integer() && as_whole(keys[row]).is_some_and(|id| id >= 0);
        kind.is_string() || is_whole || cast().is_ok_and(|cast| cast == [keys[row]])
    };
    let Some(row) = (0..new.rows()).find(|&row| !fits(row)) else { return Ok(()) };
    let example = arrays::shown(&known.values, 0);
    Err(new.refuse(row, format!("the model's ids are of the type {kind}, as is {example}; send it likewise")))
}

impl EventFormat {
    /// Refuses a model that cannot learn.
    pub fn of(model: &Model) -> Result<Self> {
        model.check_learns()?;
        let roles = model.update_columns()?;
        let columns = ColumnNames::new(roles.names());
        let recommender = model.recommender().ok();
        let ids = |Recommender { columns, data, .. }: &Recommender| {
            [(&columns.user, &data.users), (&columns.item, &data.items)]
                .map(|(name, ids)| IdColumn { name: name.to_string(), notation: Notation::of(&ids.values) })
        };
        let classes = match model.classes() {
            Some(all) => written_classes(all)?.into_iter().zip(arrays::keys(all.values())?).collect(),
            None => Vec::new(),
        };
        Ok(Self {
            id: if columns.names.iter().any(|name| name == "id") { "event_id" } else { "id" },
            ids: recommender.map(|model| ids(model)),
            session: recommender.and_then(|model| Some(model.columns.session.as_ref()?.to_string())),
            clock: model.time_column().map(EventClock::new),
            classes,
            are_no_and_yes: model.classes().is_some_and(|all| all.are_no_and_yes()),
            columns,
            roles,
        })
    }

    pub fn columns(&self) -> &ColumnNames {
        &self.columns
    }

    pub fn label(&self) -> Option<&str> {
        self.roles.label.as_deref()
    }

    /// The label of a row whose outcome never came: the first of two classes, or 0. Other classes have no "no".
    pub fn no(&self) -> Option<&str> {
        match &self.classes[..] {
            [] => Some("0"),
            [(no, _), _] if self.are_no_and_yes => Some(no.get()),
            _ => None,
        }
    }

    /// A label that the model takes, with which a row that has none can be checked.
    pub fn any_label(&self) -> &str {
        self.classes.first().map_or("0", |(class, _)| class.get())
    }

    /// What a row's label is worth: a number, or 1 for the second of two classes.
    pub fn reward(&self, row: &Object) -> Option<f64> {
        let label = json::value(row.get(self.label()?)?).ok()?;
        match &self.classes[..] {
            [] => label.scalar()?.number().ok().filter(|number| number.is_finite()),
            [_, (_, yes)] if self.are_no_and_yes => Some((json::key(&label)? == *yes).into()),
            _ => None,
        }
    }

    /// The columns that a row has left out and may, or that are logged in another spelling, each with its JSON.
    pub fn stand_ins(&self, row: &Object) -> Vec<(&str, String)> {
        // A dotted name may be that of a struct's field.
        let is_absent = |name: &str| {
            row.get(name).is_none() && name.split_once('.').is_none_or(|(outer, _)| row.get(outer).is_none())
        };
        let time = self.clock.iter().filter_map(|clock| {
            let name = &*clock.column.name;
            Some((name, if is_absent(name) { clock.now()? } else { clock.respelled(row)? }))
        });
        let weight = self.roles.weight.iter().map(|name| (&**name, "1"));
        let user = self.ids.iter().filter(|_| self.session.is_some()).map(|[user, _]| (&*user.name, "null"));
        let fixed = weight.chain(user).filter(|(name, _)| is_absent(name));
        time.chain(fixed.map(|(name, value)| (name, value.to_owned()))).collect()
    }

    /// None for a column that the row leaves out.
    fn values<'a>(&self, row: &Object<'a>) -> Result<Vec<Option<Value<'a>>>> {
        let mut values = self.columns.values(row)?;
        for IdColumn { name, notation } in self.ids.iter().flatten() {
            if let Some((raw, place)) = row.get(name).zip(self.columns.place(name)) {
                let id = notation.read(raw).map_err(|problem| invalid!("column '{name}': {problem}"))?;
                values[place] = Some(id);
            }
        }
        Ok(values)
    }

    fn table_of(&self, rows: &[Vec<Option<Value>>]) -> Result<Table> {
        let column = |(place, name): (usize, &String)| {
            let cells = rows.iter().map(|row| row[place].as_ref().unwrap_or(&Value::Missing));
            Column::of_values(name, &Vec::from_iter(cells))
        };
        let columns = self.columns.names.iter().enumerate().map(column).collect::<Result<_>>()?;
        Ok(Table { columns, rows: rows.len(), first_row: 0 })
    }

    /// Rows of the log. A column that they lack is missing, since they may be older than the model.
    pub fn table<'a>(&self, rows: impl IntoIterator<Item = &'a str>) -> Result<Table> {
        let values = |row: &'a str| self.values(&json::parse(row.as_bytes())?);
        self.table_of(&rows.into_iter().map(values).collect::<Result<Vec<_>>>()?)
    }

    /// What the model itself would take, and should not from a client.
    fn check_row(&self, values: &[Option<Value>]) -> Result<()> {
        if let Some(place) = values.iter().position(Option::is_none) {
            let name = &self.columns.names[place];
            let of_features = if self.ids.is_none() { ", and a missing feature is null" } else { "" };
            return Err(invalid!("it has no column '{name}'; /model lists those of an event{of_features}"));
        }
        let value = |name: &str| values[self.columns.place(name)?].as_ref();
        let key = |name: &str| json::key(value(name)?);
        if let Some(clock) = &self.clock {
            let name = &clock.column.name;
            let time = value(name).and_then(Value::scalar).unwrap_or(Scalar::Missing);
            clock.check(time).map_err(|problem| invalid!("column '{name}': {problem}"))?;
        }
        if let Some([user, item]) = &self.ids {
            ensure!(key(&item.name).is_some(), "column '{}': an event needs an item", item.name);
            let has_owner = key(&user.name).or_else(|| key(self.session.as_ref()?)).is_some();
            let or_session = if self.session.is_some() { " or a session" } else { "" };
            ensure!(has_owner, "column '{}': an event needs a user{or_session}", user.name);
        }
        // Python would add a class, and so a slip would change the shape of every answer.
        if let Some(name) = self.label().filter(|_| !self.classes.is_empty()) {
            let classes = || shortened(self.classes.iter().map(|(class, _)| class.get().to_owned()), 12);
            let is_class = self.classes.iter().any(|(_, class)| Some(*class) == key(name));
            ensure!(is_class, "column '{name}': the label is none of the model's classes, {}", classes());
        }
        Ok(())
    }

    /// Refuses rows, each with its place in a request's `field`, unless the model can learn them all.
    pub fn check(&self, model: &Model, field: &str, rows: &[(usize, String)], job: &Job) -> Result<()> {
        let read = |number: usize| {
            let values = json::parse(rows[number].1.as_bytes()).and_then(|row| self.values(&row));
            let checked = values.and_then(|values| self.check_row(&values).map(|()| values));
            checked.map_err(|problem| invalid!("{field}[{}]: {problem}", rows[number].0))
        };
        let values = (0..rows.len()).map(read).collect::<Result<Vec<_>>>()?;
        let check = |table: Table| {
            if let Some([user, item]) = &self.ids {
                let log = &model.recommender()?.data;
                check_type(&log.items, table.column(&item.name)?)?;
                // No answer names a user, so whole numbers may become text.
                if !log.users.values.data_type().is_integer() {
                    check_type(&log.users, table.column(&user.name)?)?;
                }
            }
            model.check_update(&table, job)
        };
        if rows.is_empty() {
            return Ok(());
        }
        let Err(problem) = self.table_of(&values).and_then(check) else { return Ok(()) };
        // A model numbers the rows that it is given, which may be only some of the request's.
        let alone = |(values, (place, _)): (&[_], &(usize, String))| {
            let problem = self.table_of(values).and_then(check).err()?.to_string();
            Some(invalid!("{field}[{place}]: {}", problem.replacen(", row 0:", ":", 1)))
        };
        Err(values.chunks(1).zip(rows).find_map(alone).unwrap_or_else(|| invalid!("{field}: {problem}")))
    }
}
