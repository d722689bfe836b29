{version: 1, number: 0, created: '2027-01-08T14:15:34Z', copied_from: /srv/ugvseg/model}
