"""The uplift support vector machine of Zaniewicz and Jaroszewicz (2013): two parallel planes."""
