"""The URL of a MySQL database."""

from models.config.mysql_url import parse_mysql_url


def test_a_last_slash_is_no_part_of_the_databases_name():
    assert parse_mysql_url("mysql://u@db/iot/?ssl-mode=disabled").database == "iot"
    assert parse_mysql_url("mysql://u@db/iot%2F").database == "iot/"
