"""Runs the hidden tests with unittest, and writes a JUnit report to the path that it is given.

In an image that has pytest, `pytest --junitxml=PATH` does the same.
"""

import os
import sys
import unittest
from xml.etree.ElementTree import Element, ElementTree, SubElement

report = Element("testsuite")


class Result(unittest.TextTestResult):
    def addSuccess(self, test):
        super().addSuccess(test)
        SubElement(report, "testcase", name=test.id().rpartition(".")[2])


# Last, so that no file of the agent's can stand in for a standard module.
sys.path += [os.path.dirname(__file__), os.getcwd()]
tests = unittest.defaultTestLoader.loadTestsFromName("test_hidden")
result = unittest.TextTestRunner(resultclass=Result).run(tests)
for tag, problems in (("failure", result.failures), ("error", result.errors)):
    for test, traceback in problems:
        case = SubElement(report, "testcase", name=test.id().rpartition(".")[2])
        unindented = (line for line in traceback.splitlines() if not line.startswith((" ", "Traceback")))
        SubElement(case, tag, message=next(unindented, ""))
ElementTree(report).write(sys.argv[1])
sys.exit(not result.wasSuccessful())
