-- Model-written. Every name and number is invented.
CREATE TABLE author (id INTEGER PRIMARY KEY, name TEXT, country TEXT, birth_year INTEGER);
CREATE TABLE book (
  id INTEGER PRIMARY KEY, title TEXT, genre TEXT, pages INTEGER, published INTEGER,
  author_id INTEGER REFERENCES author (id)
);
CREATE TABLE member (id INTEGER PRIMARY KEY, name TEXT, town TEXT, joined INTEGER);
CREATE TABLE loan (
  id INTEGER PRIMARY KEY, book_id INTEGER REFERENCES book (id), member_id INTEGER REFERENCES member (id),
  days INTEGER, fine REAL
);
INSERT INTO author VALUES
  (1, 'Ilse Marrow', 'Austria', 1948), (2, 'Tunde Akeju', 'Nigeria', 1971), (3, 'Rosa Quell', 'Chile', 1965),
  (4, 'Bram Oster', 'Austria', 1983), (5, 'Nao Hirase', 'Japan', 1990);
INSERT INTO book VALUES
  (1, 'The Salt Stair', 'mystery', 312, 1994, 1), (2, 'Harmattan Post', 'history', 540, 2008, 2),
  (3, 'Nine Wells', 'poetry', 88, 2001, 3), (4, 'A Borrowed Coat', 'mystery', 276, 2015, 4),
  (5, 'Low Water', 'mystery', 405, 2003, 1), (6, 'Copper Years', 'history', 618, 2012, 3),
  (7, 'Paper Tide', 'poetry', 64, 2021, 5), (8, 'The Last Ferry', 'travel', 230, 2019, 2);
INSERT INTO member VALUES
  (1, 'Ada Finch', 'Norwick', 2016), (2, 'Omar Reyl', 'Eastmere', 2019), (3, 'Lena Voss', 'Norwick', 2021),
  (4, 'Piet Harlow', 'Dunlow', 2022), (5, 'Suri Kamat', 'Eastmere', 2018);
INSERT INTO loan VALUES
  (1, 1, 1, 14, 0), (2, 2, 1, 35, 3.5), (3, 5, 2, 21, 0), (4, 1, 3, 40, 6), (5, 6, 5, 28, 1.5),
  (6, 3, 2, 7, 0), (7, 1, 5, 12, 0), (8, 8, 1, 30, 2);
