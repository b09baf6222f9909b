-- Model-written. Every name and number is invented.
CREATE TABLE port (id INTEGER PRIMARY KEY, name TEXT, island TEXT, berths INTEGER);
CREATE TABLE vessel (id INTEGER PRIMARY KEY, name TEXT, capacity INTEGER, built INTEGER, fuel TEXT);
CREATE TABLE captain (id INTEGER PRIMARY KEY, name TEXT, age INTEGER, salary INTEGER);
CREATE TABLE crossing (
  id INTEGER PRIMARY KEY, vessel_id INTEGER REFERENCES vessel (id), captain_id INTEGER REFERENCES captain (id),
  origin INTEGER REFERENCES port (id), destination INTEGER REFERENCES port (id), minutes INTEGER,
  passengers INTEGER
);
INSERT INTO port VALUES
  (1, 'Skerry Quay', 'Holm', 4), (2, 'Northhaven', 'Holm', 2), (3, 'Gull Point', 'Varra', 6),
  (4, 'Tarn Pier', 'Isk', 1);
INSERT INTO vessel VALUES
  (1, 'Petrel', 220, 1998, 'diesel'), (2, 'Tern', 90, 2020, 'electric'), (3, 'Fulmar', 410, 2007, 'diesel'),
  (4, 'Dunlin', 140, 2022, 'electric'), (5, 'Skua', 300, 2014, 'gas');
INSERT INTO captain VALUES
  (1, 'Mara Tolle', 52, 68000), (2, 'Jon Eske', 38, 54000), (3, 'Ines Brandt', 45, 61000),
  (4, 'Kofi Lund', 29, 47000);
INSERT INTO crossing VALUES
  (1, 1, 1, 1, 3, 75, 180), (2, 2, 2, 1, 2, 20, 64), (3, 3, 1, 3, 1, 70, 355), (4, 4, 4, 2, 4, 45, 31),
  (5, 3, 3, 3, 4, 110, 290), (6, 2, 2, 2, 1, 22, 80), (7, 1, 1, 4, 3, 125, 97);
