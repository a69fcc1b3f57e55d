import numpy as np
from nacc.files.table import Table
from nacc.files.text import read_text


class DelimitedTable(Table):
    def __init__(self, path):
        self.lines = read_text(path, 1 << 31).splitlines()
        names = self.lines[0].split(",")
        super().__init__(path, names, len(names))

    def read(self, positions):
        return np.loadtxt(self.lines[1:], delimiter=",", usecols=positions, ndmin=2)
