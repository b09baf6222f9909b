-- Model-written. Every name and number is invented.
CREATE TABLE supplier (id INTEGER PRIMARY KEY, name TEXT, region TEXT, rating INTEGER);
CREATE TABLE plant (
  id INTEGER PRIMARY KEY, name TEXT, kind TEXT, price REAL, stock INTEGER,
  supplier_id INTEGER REFERENCES supplier (id)
);
CREATE TABLE customer (id INTEGER PRIMARY KEY, name TEXT, city TEXT, discount INTEGER);
CREATE TABLE sale (
  id INTEGER PRIMARY KEY, plant_id INTEGER REFERENCES plant (id), customer_id INTEGER REFERENCES customer (id),
  quantity INTEGER, month TEXT
);
INSERT INTO supplier VALUES
  (1, 'Fenside Growers', 'east', 4), (2, 'Highbank Roots', 'north', 5), (3, 'Clay and Loam', 'east', 3);
INSERT INTO plant VALUES
  (1, 'Rowan', 'tree', 42, 12, 2), (2, 'Thyme', 'herb', 3.5, 140, 1), (3, 'Hazel', 'tree', 28, 0, 2),
  (4, 'Sage', 'herb', 4, 85, 1), (5, 'Box', 'shrub', 15, 36, 3), (6, 'Quince', 'tree', 55, 7, 3),
  (7, 'Broom', 'shrub', 11.5, 0, 1);
INSERT INTO customer VALUES
  (1, 'Edda Moss', 'Welby', 0), (2, 'Raul Pinto', 'Ashcombe', 10), (3, 'Yun Calder', 'Welby', 5),
  (4, 'Tom Ferrier', 'Oakham', 0);
INSERT INTO sale VALUES
  (1, 2, 1, 12, 'March'), (2, 1, 2, 2, 'March'), (3, 5, 2, 20, 'April'), (4, 4, 3, 6, 'April'),
  (5, 6, 1, 1, 'May'), (6, 2, 3, 9, 'May'), (7, 3, 2, 4, 'May');
