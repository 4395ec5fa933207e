CREATE VIEW drivers (name, town) AS VALUES ('ada', 'Leeds'), ('bo', 'York');
CREATE VIEW t (ts) AS VALUES TIMESTAMP '2024-05-01 09:00:00.000';
